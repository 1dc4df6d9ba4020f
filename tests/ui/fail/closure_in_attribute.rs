use ratelimit_actix::rate_limit;

#[rate_limit(max = |request| 5, window = "1m")]
//                 ^^^^^^^^^^^ is not a closure here
async fn handler() -> &'static str {
    "ok"
}

fn main() {
    // The handler still resolves.
    let _ = handler;
}
