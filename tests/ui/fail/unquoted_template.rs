use ratelimit_actix::rate_limit;

#[rate_limit(key = <ip>, max = 5, window = "1m")]
//                 ^ put the template in quotes
async fn handler() -> &'static str {
    "ok"
}

fn main() {
    // The handler still resolves.
    let _ = handler;
}
