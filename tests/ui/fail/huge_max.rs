use ratelimit_actix::rate_limit;

#[rate_limit(max = 4294967296, window = "1m")]
//                 ^^^^^^^^^^ from 1 to 4294967295
async fn handler() -> &'static str {
    "ok"
}

fn main() {
    // The handler still resolves.
    let _ = handler;
}
