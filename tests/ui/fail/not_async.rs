use ratelimit_actix::rate_limit;

#[actix_web::get("/")]
#[rate_limit(max = 5, window = "1m")]
pub fn handler() -> std::future::Ready<String> {
//  ^^ must be async
    std::future::ready(String::new())
}

fn main() {
    // The handler still resolves.
    let _ = handler;
}
