use ratelimit_actix::rate_limit;

#[rate_limit(max = 5, windw = "1m")]
//                    ^^^^^ unknown option `windw`; did you mean `window`?
async fn handler() -> &'static str {
    "ok"
}

fn main() {
    // The handler still resolves.
    let _ = handler;
}
