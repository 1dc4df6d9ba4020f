use ratelimit_actix::rate_limit;

#[rate_limit(max = 5, window = "1m")]
async fn handler(#[cfg(any())] text: String) -> &'static str {
//               ^^^^^^^^^^^^^^^^^^^^^^^^^^ put that on the whole handler
    "ok"
}

fn main() {
    let _ = handler;
}
