use ratelimit_actix::rate_limit;

#[rate_limit(max = 5, window = "1m", algorithm = "slidng")]
//                                               ^^^^^^^^ did you mean `sliding`?
async fn handler() -> &'static str {
    "ok"
}

fn main() {
    // The handler still resolves.
    let _ = handler;
}
