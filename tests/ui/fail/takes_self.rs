use ratelimit_actix::rate_limit;

struct Api;

impl Api {
    #[rate_limit(max = 5, window = "1m")]
    async fn handler(&self) {}
//                   ^^^^^ cannot take `self`
}

fn main() {
    let _ = Api::handler;
}
