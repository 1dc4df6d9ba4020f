use ratelimit_actix::rate_limit;

#[rate_limit(max = 5, window = "11y")]
//                             ^^^^^ use a span from "1ms" to "10y"
async fn handler() -> &'static str {
    "ok"
}

fn main() {
    // The handler still resolves.
    let _ = handler;
}
