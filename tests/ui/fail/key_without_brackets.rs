use ratelimit_actix::rate_limit;

#[rate_limit(key = "ip", max = 5, window = "1m")]
//                 ^^^^ everybody would share one counter; write `<ip>`
async fn handler() -> &'static str {
    "ok"
}

fn main() {
    // The handler still resolves.
    let _ = handler;
}
