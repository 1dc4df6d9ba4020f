use ratelimit_actix::rate_limit;

#[rate_limit(limit = 5, window = "1m")]
//           ^^^^^ did you mean `max`?
async fn handler() -> &'static str {
    "ok"
}

fn main() {
    // The handler still resolves.
    let _ = handler;
}
