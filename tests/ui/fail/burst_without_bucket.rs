use ratelimit_actix::rate_limit;

#[rate_limit(max = 5, window = "1m", burst = 10)]
//                                           ^^ add `algorithm = "bucket"`
async fn handler() -> &'static str {
    "ok"
}

fn main() {
    // The handler still resolves.
    let _ = handler;
}
