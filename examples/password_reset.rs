//! Two keys on one handler, so that neither one address nor one client can be walked around.

use actix_web::{App, HttpServer, Responder, post, web};
use ratelimit_actix::rate_limit;

#[derive(serde::Deserialize)]
struct Reset {
    email: String,
}

#[post("/password-reset")]
#[rate_limit(key = "reset:<body.email>", max = 5, window = "1h")]
#[rate_limit(key = "reset-ip:<ip>", max = 20, window = "1h")]
async fn reset(body: web::Json<Reset>) -> impl Responder {
    "If that account exists, a link is on its way.\n"
}

#[actix_web::main]
async fn main() -> std::io::Result<()> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let address = std::env::var("ADDRESS").unwrap_or_else(|_| "127.0.0.1:8080".to_owned());
    let server = HttpServer::new(|| App::new().service(reset)).workers(4).bind(address)?;

    let url = format!("http://{}", server.addrs()[0]);
    println!("Listening on {url}\nRun this six times:");
    println!(r#"curl -i {url}/password-reset -H 'content-type: application/json' -d '{{"email":"ann@example.com"}}'"#);
    server.run().await
}
