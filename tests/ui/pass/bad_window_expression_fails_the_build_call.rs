use ratelimit_actix::{Limiter, rate_limit};

#[rate_limit(max = 5, window = std::time::Duration::ZERO)]
async fn handler() -> &'static str {
    "ok"
}

fn main() {
    let _ = handler;
    let error = Limiter::builder().build().unwrap_err().to_string();
    assert!(error.contains("::handler") && error.contains("`window` is 0s"), "{error}");
}
