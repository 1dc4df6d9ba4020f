use ratelimit_actix::rate_limit;

#[rate_limit(key = "reset:{body.email}", max = 5, window = "1m")]
//                 ^^^^^^^^^^^^^^^^^^^^ placeholders go in angle brackets: `<body.email>`
async fn handler() -> &'static str {
    "ok"
}

fn main() {
    // The handler still resolves.
    let _ = handler;
}
