use ratelimit_actix::rate_limit;

const SECONDS: u64 = 60;

#[rate_limit(max = 5, window = SECONDS)]
//                             ^^^^^^^ `u64` is not a span of time
async fn handler() -> &'static str {
    "ok"
}

fn main() {
    // The handler still resolves.
    let _ = handler;
}
