use ratelimit_actix::rate_limit;

#[rate_limit(max = 5, window = "1m", cost = 6)]
//                                          ^ never fits an allowance of 5
async fn handler() -> &'static str {
    "ok"
}

fn main() {
    // The handler still resolves.
    let _ = handler;
}
