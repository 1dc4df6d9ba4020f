use ratelimit_actix::rate_limit;

#[rate_limit(skip)]
//           ^^^^ no `#[rate_limit]` on an enclosing module
async fn handler() -> &'static str {
    "ok"
}

fn main() {
    // The handler still resolves.
    let _ = handler;
}
