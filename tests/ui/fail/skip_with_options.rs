use ratelimit_actix::rate_limit;

#[rate_limit(skip, max = 5, window = "1m")]
//           ^^^^ `skip` stands alone
async fn handler() -> &'static str {
    "ok"
}

fn main() {
    // The handler still resolves.
    let _ = handler;
}
