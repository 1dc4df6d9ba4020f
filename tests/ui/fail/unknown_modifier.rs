use ratelimit_actix::rate_limit;

#[rate_limit(key = "<query.q|exakt>", max = 5, window = "1m")]
//                 ^^^^^^^^^^^^^^^^^ did you mean `exact`?
async fn handler() -> &'static str {
    "ok"
}

fn main() {
    // The handler still resolves.
    let _ = handler;
}
