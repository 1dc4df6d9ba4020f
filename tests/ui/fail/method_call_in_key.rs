use ratelimit_actix::rate_limit;

#[rate_limit(key = "<user.id()>", max = 5, window = "1m")]
//                 ^^^^^^^^^^^^^ no calls or indexing
async fn handler() -> &'static str {
    "ok"
}

fn main() {
    // The handler still resolves.
    let _ = handler;
}
