use ratelimit_actix::rate_limit;

#[derive(serde::Deserialize)]
struct Login {
    email: String,
    tags: Vec<String>,
}

#[rate_limit(max = body.email.clone(), window = "1m")]
//                 ^^^^^^^^^^^^^^^^^^ `String` cannot be a `max` or a `cost`
async fn handler(body: actix_web::web::Json<Login>) -> String {
    format!("{} {:?}", body.email, body.tags)
}

fn main() {
    // The handler still resolves.
    let _ = handler;
}
