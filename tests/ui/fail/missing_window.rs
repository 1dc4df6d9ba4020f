use ratelimit_actix::rate_limit;

#[rate_limit(max = 5, window = "1m")]
#[rate_limit(max = 5)]
//< `window` is missing; add `window = "1m"`
async fn handler() -> &'static str {
    "ok"
}

fn main() {
    // The handler still resolves.
    let _ = handler;
}
