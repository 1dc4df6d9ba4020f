//! A paid API: keys, per-plan quotas, a weighted export, metrics, and an operator's routes.
//!
//! ```text
//! ADMIN_TOKEN=choose-one cargo run --example saas_api --features metrics
//! ```

use std::{
    future::{Ready, ready},
    io,
};

use actix_web::{
    App, Error, FromRequest, HttpRequest, HttpResponse, HttpServer, delete,
    dev::Payload,
    error::{ErrorBadRequest, ErrorUnauthorized},
    get, post, scope, web,
};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use ratelimit_actix::{Limiter, Overrides, RateLimit, RuleInfo, Usage, rate_limit, rule};

struct Account {
    id: u32,
    daily_quota: u32,
}

impl FromRequest for Account {
    type Error = Error;
    type Future = Ready<Result<Self, Error>>;

    // Stands in for a database lookup.
    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        ready(match request.headers().get("x-api-key").map(|key| key.as_bytes()) {
            Some(b"free-key") => Ok(Self { id: 1, daily_quota: 20 }),
            Some(b"pro-key") => Ok(Self { id: 2, daily_quota: 10_000 }),
            _ => Err(ErrorUnauthorized("Unknown API key.\n")),
        })
    }
}

#[rate_limit(name = "burst", key = "<account.id>", max = 10, window = "1s", algorithm = "bucket", burst = 30)]
#[scope("/v1")]
mod api {
    use super::*;

    #[get("/items")]
    #[rate_limit(name = "quota", key = "<account.id>", max = account.daily_quota, window = "1d")]
    pub(crate) async fn items(account: Account) -> &'static str {
        "[]\n"
    }

    // The same name, so the same quota: each exported item costs one request.
    #[post("/export")]
    #[rate_limit(name = "quota", key = "<account.id>", max = account.daily_quota, window = "1d", cost = body.len().max(1))]
    pub(crate) async fn export(account: Account, body: web::Json<Vec<u64>>) -> String {
        format!("Exported {} items.\n", body.len())
    }
}

/// Proof that the request carries `ADMIN_TOKEN`. Without that variable, nobody is an operator.
struct Operator;

impl FromRequest for Operator {
    type Error = Error;
    type Future = Ready<Result<Self, Error>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        let expected = std::env::var("ADMIN_TOKEN").ok().filter(|token| !token.is_empty());
        let is_operator =
            expected.zip(request.headers().get("x-admin-token")).is_some_and(|(expected, given)| *given == expected);
        ready(is_operator.then_some(Self).ok_or_else(|| ErrorUnauthorized("Operators only.\n")))
    }
}

#[rate_limit(name = "admin", key = "<ip>", max = 10, window = "1m", count = "failures", on_error = "closed")]
#[scope("/admin")]
mod admin {
    use super::*;

    #[get("/rules")]
    pub(crate) async fn rules(_: Operator, limiter: web::Data<Limiter>) -> web::Json<Vec<RuleInfo>> {
        web::Json(limiter.rules())
    }

    #[get("/usage/{rule}/{value}")]
    pub(crate) async fn peek(
        _: Operator,
        path: web::Path<(String, String)>,
        limiter: web::Data<Limiter>,
    ) -> Result<web::Json<Usage>, Error> {
        Ok(web::Json(limiter.peek(&path.0, &path.1).await?))
    }

    #[delete("/usage/{rule}/{value}")]
    pub(crate) async fn reset(
        _: Operator,
        path: web::Path<(String, String)>,
        limiter: web::Data<Limiter>,
    ) -> Result<HttpResponse, Error> {
        limiter.reset(&path.0, &path.1).await?;
        Ok(HttpResponse::NoContent().finish())
    }

    /// A bad file is an error, and leaves the last good overrides in force.
    #[post("/reload")]
    pub(crate) async fn reload(_: Operator, limiter: web::Data<Limiter>) -> Result<HttpResponse, Error> {
        limiter.set_overrides(&read_overrides().map_err(ErrorBadRequest)?).map_err(ErrorBadRequest)?;
        Ok(HttpResponse::NoContent().finish())
    }
}

#[get("/metrics")]
async fn prometheus(recorder: web::Data<PrometheusHandle>) -> String {
    recorder.render()
}

fn read_overrides() -> io::Result<Overrides> {
    let path = std::env::var("LIMITS")
        .unwrap_or_else(|_| concat!(env!("CARGO_MANIFEST_DIR"), "/examples/limits.toml").to_owned());
    let in_file = |error: &dyn std::fmt::Display| io::Error::other(format!("{path}: {error}"));
    toml::from_str(&std::fs::read_to_string(&path).map_err(|error| in_file(&error))?).map_err(|error| in_file(&error))
}

#[actix_web::main]
async fn main() -> io::Result<()> {
    tracing_subscriber::fmt().with_writer(io::stderr).init();
    let recorder = web::Data::new(PrometheusBuilder::new().install_recorder().map_err(io::Error::other)?);
    let store_url = std::env::var("RATELIMIT_URL").unwrap_or_else(|_| "memory://".to_owned());
    let limiter = web::Data::new(Limiter::builder().store_url(store_url).overrides(read_overrides()?).build()?);
    let app = move || {
        App::new()
            .app_data(limiter.clone())
            .app_data(recorder.clone())
            // A request with an invented key never reaches the account's rules, but this counts it.
            .wrap(
                RateLimit::new([rule!(name = "api-ip", key = "<ip>", max = 1200, window = "1m")]).except(["/metrics"]),
            )
            .service((api::items, api::export, admin::rules, admin::peek, admin::reset, admin::reload, prometheus))
    };
    let address = std::env::var("ADDRESS").unwrap_or_else(|_| "127.0.0.1:8080".to_owned());
    let server = HttpServer::new(app).bind(address)?;

    let url = format!("http://{}", server.addrs()[0]);
    println!("Listening on {url}");
    println!("curl -i {url}/v1/items -H 'x-api-key: free-key'");
    println!("curl -i {url}/v1/export -H 'x-api-key: free-key' -H 'content-type: application/json' -d '[1,2,3]'");
    println!("curl {url}/admin/usage/quota/1 -H \"x-admin-token: $ADMIN_TOKEN\"    # with -X DELETE, it resets");
    println!(
        "curl -X POST {url}/admin/reload -H \"x-admin-token: $ADMIN_TOKEN\"  # after editing examples/limits.toml"
    );
    println!("curl {url}/metrics");
    server.run().await
}
