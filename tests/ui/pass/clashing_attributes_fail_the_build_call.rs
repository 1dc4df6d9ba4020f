use ratelimit_actix::{Limiter, rate_limit};

#[rate_limit(name = "api", max = 5, window = "1m")]
async fn first() -> &'static str {
    "ok"
}

#[rate_limit(name = "api", max = 5, window = "1h")]
async fn second() -> &'static str {
    "ok"
}

fn main() {
    let _ = (first, second);
    let error = Limiter::builder().build().unwrap_err().to_string();
    assert!(error.contains("\"api\" means both") && error.contains("rename one"), "{error}");
}
