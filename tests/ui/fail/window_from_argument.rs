use ratelimit_actix::rate_limit;

#[derive(serde::Deserialize)]
struct Login {
    email: String,
    tags: Vec<String>,
}

#[rate_limit(max = 5, window = body.email)]
//                             ^^^^^^^^^^ is the same for every request
async fn handler(body: actix_web::web::Json<Login>) -> String {
    format!("{} {:?}", body.email, body.tags)
}

fn main() {
    // The handler still resolves.
    let _ = handler;
}
