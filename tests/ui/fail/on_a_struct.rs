use ratelimit_actix::rate_limit;

#[rate_limit(max = 5, window = "1m")]
//< put it on an `async fn`, an inline `mod` or an `impl` block
struct Api;

fn main() {
    let _ = Api;
}
