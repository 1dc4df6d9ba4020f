use ratelimit_actix::rate_limit;

#[derive(serde::Deserialize)]
struct Login {
    email: String,
    tags: Vec<String>,
}

#[rate_limit(key = "<body.tags>", max = 5, window = "1m")]
//                 ^^^^^^^^^^^^^ `Vec<String>` cannot be part of a rate-limit key
async fn handler(body: actix_web::web::Json<Login>) -> String {
    format!("{} {:?}", body.email, body.tags)
}

fn main() {
    // The handler still resolves.
    let _ = handler;
}
