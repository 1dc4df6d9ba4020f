use ratelimit_actix::rate_limit;

#[rate_limit(max = -1, window = "1m")]
//                 ^^ `max` is -1
async fn handler() -> &'static str {
    "ok"
}

fn main() {
    // The handler still resolves.
    let _ = handler;
}
