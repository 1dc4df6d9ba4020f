//! All three layers, with CORS, an authenticated user, and a proxy on the same machine.

use actix_cors::Cors;
use actix_web::{
    App, Error, HttpMessage, HttpServer,
    body::MessageBody,
    dev::{ServiceRequest, ServiceResponse},
    middleware::{Next, from_fn},
    scope, web,
};
use ratelimit_actix::{Identity, Limiter, RateLimit, rate_limit, rule};

// Controller: one allowance for each user, over every handler in the module.
#[rate_limit(name = "notes", max = 10, window = "1m")]
#[scope("/notes")]
mod notes {
    use actix_web::{get, post};
    use ratelimit_actix::rate_limit;

    #[get("")]
    pub(crate) async fn list() -> &'static str {
        "[]\n"
    }

    // Route: the expensive handler has a tighter limit of its own.
    #[post("/export")]
    #[rate_limit(name = "export", max = 2, window = "1h")]
    pub(crate) async fn export() -> &'static str {
        "Exporting.\n"
    }
}

/// Stands in for real authentication. Only a verified caller may become an `Identity`.
async fn authenticate(
    request: ServiceRequest,
    next: Next<impl MessageBody>,
) -> Result<ServiceResponse<impl MessageBody>, Error> {
    if request.headers().get("authorization").is_some_and(|token| token == "Bearer demo-token") {
        request.extensions_mut().insert(Identity::user(1).in_tenant("demo"));
    }
    next.call(request).await
}

#[actix_web::main]
async fn main() -> std::io::Result<()> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let limiter = Limiter::builder().trusted_proxies(["loopback"]).build()?;
    let app = move || {
        let cors = Cors::default()
            .allowed_origin("https://app.example.com")
            .allow_any_method()
            .allow_any_header()
            .expose_any_header();
        // The last `wrap` runs first: CORS, then authentication, then the app's guard.
        App::new()
            .app_data(limiter.clone())
            .wrap(RateLimit::new([rule!(name = "app", max = 1200, window = "1m")]).except(["/health"]))
            .wrap(from_fn(authenticate))
            .wrap(cors)
            .route("/health", web::get().to(async || "ok\n"))
            .service((notes::list, notes::export))
    };
    let address = std::env::var("ADDRESS").unwrap_or_else(|_| "127.0.0.1:8080".to_owned());
    let server = HttpServer::new(app).bind(address)?;

    let url = format!("http://{}", server.addrs()[0]);
    println!("Listening on {url}\nAs a user, and as a client behind the proxy:");
    println!("curl -i -X POST {url}/notes/export -H 'authorization: Bearer demo-token'");
    println!("curl -i -X POST {url}/notes/export -H 'x-forwarded-for: 203.0.113.7'");
    server.run().await
}
