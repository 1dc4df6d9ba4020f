use ratelimit_actix::rate_limit;

#[rate_limit(key = "<body.email>", max = 5, window = "1m")]
//                 ^^^^^^^^^^^^^^ needs a body, and `handler` has none
async fn handler() -> &'static str {
    "ok"
}

fn main() {
    // The handler still resolves.
    let _ = handler;
}
