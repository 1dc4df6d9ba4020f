use ratelimit_actix::rate_limit;

#[rate_limit(max = , window = "1m")]
//           ^^^ `max` has no value
async fn handler() -> &'static str {
    "ok"
}

fn main() {
    // The handler still resolves.
    let _ = handler;
}
