//! One instance, in a process of its own so that its memory and files can be measured.

use actix_web::{App, HttpResponse, HttpServer, get, web};
use ratelimit_actix::{Limiter, MemoryStore, RateLimit, Rejection, rate_limit, rule};

use crate::{
    harness::process::resident_bytes,
    tally::{LEASED_MAX, MAX, WINDOW},
};

struct InMemory(Limiter);

/// Each new key goes to Redis, and to a full memory store.
#[get("/flood/{id}")]
#[rate_limit(key = "<path.id>", max = 5, window = "5s")]
async fn flood(id: web::Path<u64>, memory: web::Data<InMemory>) -> Result<&'static str, Rejection> {
    memory.0.check(&rule!(name = "in-memory", key = "<id>", max = 5, window = "1h"), *id).await?;
    Ok("")
}

#[get("/closed/{id}")]
#[rate_limit(key = "<path.id>", max = MAX, window = WINDOW, on_error = "closed")]
async fn closed() -> &'static str {
    ""
}

/// One busy key, which takes leases.
#[get("/leased/{id}")]
#[rate_limit(key = "all", max = LEASED_MAX, window = WINDOW, on_error = "closed")]
async fn leased() -> &'static str {
    ""
}

#[get("/local/{id}")]
#[rate_limit(key = "<path.id>", max = MAX, window = WINDOW, algorithm = "log")]
async fn local() -> &'static str {
    ""
}

#[get("/login/{id}")]
#[rate_limit(key = "<path.id>", max = MAX, window = WINDOW, count = "failures", block = "3s", on_error = "closed")]
async fn login() -> HttpResponse {
    if fastrand::bool() { HttpResponse::Ok() } else { HttpResponse::Unauthorized() }.finish()
}

/// The manual's login recipe. All clients are on loopback, so the path stands for the address.
#[get("/recipe/{client}/{account}/{password}")]
#[rate_limit(key = "<path.client>", max = 30, window = "15m", count = "failures", on_error = "closed")]
#[rate_limit(
    key = "<path.account>",
    max = 5,
    window = "15m",
    count = "failures",
    clear_on_success = true,
    block = "1h",
    on_error = "closed"
)]
async fn recipe(path: web::Path<(String, String, String)>) -> HttpResponse {
    if path.2 == "right" { HttpResponse::Ok() } else { HttpResponse::Unauthorized() }.finish()
}

#[get("/quota/{id}")]
#[rate_limit(key = "<path.id>", max = MAX, window = "1h")]
async fn quota() -> &'static str {
    ""
}

#[get("/stats")]
async fn stats() -> String {
    let (files, tasks) = (
        std::fs::read_dir("/proc/self/fd").unwrap().count(),
        tokio::runtime::Handle::current().metrics().num_alive_tasks(),
    );
    format!("{} {files} {tasks}", resident_bytes(std::process::id()) >> 20)
}

pub(crate) async fn serve(port: u16, store_url: &str) {
    let limiter = Limiter::builder().store_url(store_url).memory_capacity(50_000).build().unwrap();
    let memory = web::Data::new(InMemory(Limiter::builder().store(MemoryStore::private(200_000)).build().unwrap()));
    let app = move || {
        let guard = RateLimit::new([rule!(name = "app", max = 10_000_000, window = "1m", on_error = "open")]);
        App::new()
            .app_data(limiter.clone())
            .app_data(memory.clone())
            .wrap(guard)
            .service((flood, closed, leased, local, login, recipe, quota, stats))
    };
    HttpServer::new(app).workers(1).bind(("127.0.0.1", port)).unwrap().run().await.unwrap();
}
