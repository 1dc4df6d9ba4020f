use ratelimit_actix::rate_limit;

#[rate_limit(window = "1m")]
//< `max` is missing; add `max = 5`
async fn handler() -> &'static str {
    "ok"
}

fn main() {
    // The handler still resolves.
    let _ = handler;
}
