use ratelimit_actix::rate_limit;

#[actix_web::get("/")]
#[rate_limit(max = 5, window = "1m")]
async fn handler() -> String {
    let count: u32 = "five";
//                   ^^^^^^ mismatched types
    count.to_string()
}

fn main() {
    // The handler still resolves.
    let _ = handler;
}
