use ratelimit_actix::rate_limit;

#[rate_limit(max = 5, ttl = 60)]
//                    ^^^ did you mean `window`?
async fn handler() -> &'static str {
    "ok"
}

fn main() {
    // The handler still resolves.
    let _ = handler;
}
