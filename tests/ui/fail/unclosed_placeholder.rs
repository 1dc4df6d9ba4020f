use ratelimit_actix::rate_limit;

#[rate_limit(key = "reset:<ip", max = 5, window = "1m")]
//                 ^^^^^^^^^^^ add `>` after the placeholder
async fn handler() -> &'static str {
    "ok"
}

fn main() {
    // The handler still resolves.
    let _ = handler;
}
