use ratelimit_actix::rate_limit;

#[rate_limit(max = 5, window = "1m")]
async fn handler() -> u32 {
//                    ^^^ returns a `Responder`, and `u32` is not one
    5
}

fn main() {
    let _ = handler;
}
