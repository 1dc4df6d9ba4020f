use ratelimit_actix::rate_limit;

const LIMIT: u32 = 0;

#[rate_limit(max = LIMIT, window = "1m")]
//                 ^^^^^ this allowance is out of range
async fn handler() -> &'static str {
    "ok"
}

fn main() {
    // The handler still resolves.
    let _ = handler;
}
