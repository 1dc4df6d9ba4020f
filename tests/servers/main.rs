//! Tests against real servers, which they start on loopback and stop. `tests/run` installs them.

#[allow(dead_code, reason = "the other test binary uses the rest")]
#[path = "../support/mod.rs"]
mod support;

mod harness {
    pub(crate) mod browser;
    pub(crate) mod postgres;
    pub(crate) mod process;
    pub(crate) mod redis;
    pub(crate) mod relay;
}

mod admin;
mod every_store;
mod examples;
mod fleet;
mod folding;
mod leases;
mod measures;
mod nginx;
mod one_way;
mod openapi;
mod postgres;
mod postgres_urls;
mod redis_cluster;
mod redis_sentinel;
mod redis_standalone;
mod redis_tls;
mod released;
mod rolling_deploy;
mod store_urls;
mod streams;
mod under_strain;
