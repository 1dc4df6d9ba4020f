use ratelimit_actix::rate_limit;

struct Api;

impl Api {
    const LIMIT: u32 = 5;

    #[rate_limit(max = Self::LIMIT, window = "1m")]
//                     ^^^^ write the type's name
    async fn handler() {}
}

fn main() {
    let _ = (Api::handler, Api::LIMIT);
}
