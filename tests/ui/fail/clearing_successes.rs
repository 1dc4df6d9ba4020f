use ratelimit_actix::rate_limit;

#[rate_limit(key = "<query.u>", max = 5, window = "1m", count = "successes", clear_on_success = true)]
//                                                                                              ^^^^ remove one of them
async fn handler() -> &'static str {
    "ok"
}

fn main() {
    // The handler still resolves.
    let _ = handler;
}
