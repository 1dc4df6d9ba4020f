#![deny(warnings, future_incompatible, missing_docs, rust_2018_idioms, unused_qualifications, unused_results)]
#![forbid(unsafe_code)]
//! The generated code needs no import, and trips no lint.

/// Shadows what careless generated code would rely on.
#[allow(dead_code)]
struct Option;

#[ratelimit_actix::rate_limit(max = 5, window = "1m")]
mod api {
    #[ratelimit_actix::rate_limit(key = "<id>", max = **id, window = "1m")]
    pub(super) async fn handler(id: actix_web::web::Path<u32>) -> &'static str {
        #![allow(clippy::all)]
        "ok"
    }

    pub(super) async fn one_line() -> impl actix_web::Responder { "ok" }
}

fn main() {
    let _routes = [actix_web::web::to(api::handler), actix_web::web::to(api::one_line)];
    assert_eq!(ratelimit_actix::rule!(name = "api", max = 5, window = "1m",).name(), "api");
}
