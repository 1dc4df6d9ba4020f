use ratelimit_actix::rate_limit;

#[rate_limit(max = 5, window = "1m", on_error = closed)]
//                                              ^^^^^^ write a string literal, as in `on_error = "closed"`
async fn handler() -> &'static str {
    "ok"
}

fn main() {
    // The handler still resolves.
    let _ = handler;
}
