use ratelimit_actix::rate_limit;

const LIMIT: f64 = 2.5;

#[rate_limit(max = LIMIT, window = "1m")]
//                 ^^^^^ a constant of type `f64` cannot be a `max`
async fn handler() -> &'static str {
    "ok"
}

fn main() {
    // The handler still resolves.
    let _ = handler;
}
