//! One limit over many instances. Start two, and they share it:
//!
//! ```text
//! RATELIMIT_URL=redis://127.0.0.1 ADDRESS=127.0.0.1:8081 cargo run --example shared_store --features redis
//! RATELIMIT_URL=redis://127.0.0.1 ADDRESS=127.0.0.1:8082 cargo run --example shared_store --features redis
//! ```

use actix_web::{App, HttpResponse, HttpServer, get, web};
use ratelimit_actix::{Limiter, rate_limit};

#[get("/search")]
#[rate_limit(name = "search", key = "<ip>", max = 5, window = "1m")]
async fn search() -> &'static str {
    "Found.\n"
}

#[get("/health")]
async fn health(limiter: web::Data<Limiter>) -> HttpResponse {
    match limiter.health().await {
        Ok(()) => HttpResponse::Ok().body("ok\n"),
        Err(error) => {
            tracing::warn!(%error, "the health check failed");
            HttpResponse::ServiceUnavailable().body("The rate-limit store is down.\n")
        }
    }
}

#[actix_web::main]
async fn main() -> std::io::Result<()> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let store_url = std::env::var("RATELIMIT_URL").unwrap_or_else(|_| "memory://".to_owned());
    let limiter = web::Data::new(Limiter::builder().store_url(store_url).build()?);
    let address = std::env::var("ADDRESS").unwrap_or_else(|_| "127.0.0.1:8080".to_owned());
    let server =
        HttpServer::new(move || App::new().app_data(limiter.clone()).service((search, health))).bind(address)?;

    let url = format!("http://{}", server.addrs()[0]);
    println!("Listening on {url}\ncurl -i {url}/search\ncurl -i {url}/health");
    server.run().await
}
