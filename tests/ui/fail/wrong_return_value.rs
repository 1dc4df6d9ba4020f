use ratelimit_actix::rate_limit;

#[rate_limit(max = 5, window = "1m")]
async fn handler() -> String {
    let count = 5_u32;
    count
//  ^^^^^ mismatched types
}

fn main() {
    // The handler still resolves.
    let _ = handler;
}
