use ratelimit_actix::rate_limit;

#[rate_limit(key = "<header>", max = 5, window = "1m")]
//                 ^^^^^^^^^^ write `<header.name>`
async fn handler() -> &'static str {
    "ok"
}

fn main() {
    // The handler still resolves.
    let _ = handler;
}
