use ratelimit_actix::rate_limit;

#[rate_limit(name = "api", max = 5, window = "1m")]
#[rate_limit(name = "api", max = 5, window = "1h")]
//                  ^^^^^ give each its own name
async fn handler() -> &'static str {
    "ok"
}

fn main() {
    // The handler still resolves.
    let _ = handler;
}
