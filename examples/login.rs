//! A whole brute-force defence: failures lock the account, and a second rule covers the address.

use actix_web::{App, HttpResponse, HttpServer, post, web};
use ratelimit_actix::{Limiter, rate_limit};

#[derive(serde::Deserialize)]
struct Credentials {
    email: String,
    password: String,
}

#[post("/login")]
#[rate_limit(name = "login-ip", key = "<ip>", max = 30, window = "15m", count = "failures", on_error = "closed")]
#[rate_limit(
    name = "login",
    key = "<body.email>",
    max = 5,
    window = "15m",
    count = "failures",
    clear_on_success = true,
    block = "1h",
    on_error = "closed"
)]
async fn login(body: web::Json<Credentials>) -> HttpResponse {
    // Stands in for looking up the account and verifying a password hash.
    if body.email.trim().eq_ignore_ascii_case("ann@example.com") && body.password == "correct horse" {
        HttpResponse::Ok().body("Welcome.\n")
    } else {
        HttpResponse::Unauthorized().body("Wrong e-mail address or password.\n")
    }
}

#[actix_web::main]
async fn main() -> std::io::Result<()> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let store_url = std::env::var("RATELIMIT_URL").unwrap_or_else(|_| "memory://".to_owned());
    let limiter = Limiter::builder().store_url(store_url).build()?;
    let address = std::env::var("ADDRESS").unwrap_or_else(|_| "127.0.0.1:8080".to_owned());
    let server = HttpServer::new(move || App::new().app_data(limiter.clone()).service(login)).bind(address)?;

    let url = format!("http://{}", server.addrs()[0]);
    println!(
        "Listening on {url}\nFive wrong passwords lock the account for an hour. The right one is \"correct horse\"."
    );
    println!(
        r#"curl -i {url}/login -H 'content-type: application/json' -d '{{"email":"ann@example.com","password":"guess"}}'"#
    );
    server.run().await
}
