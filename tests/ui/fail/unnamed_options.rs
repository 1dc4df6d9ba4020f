use ratelimit_actix::rate_limit;

#[rate_limit("5/minute")]
//           ^^^^^^^^^^ options are named; write `max = 5, window = "1m"`
async fn handler() -> &'static str {
    "ok"
}

fn main() {
    // The handler still resolves.
    let _ = handler;
}
