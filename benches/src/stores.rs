//! Decisions a second on Redis and PostgreSQL, from one worker thread.

use std::{
    rc::Rc,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
    time::{Duration, Instant},
};

use actix_extensible_rate_limit::{
    RateLimiter,
    backend::{Backend, SimpleInput, SimpleInputFunctionBuilder, redis::RedisBackend},
};
use actix_web::{App, dev::Service, test, web};
use deadpool_postgres::{Manager, Pool, tokio_postgres::NoTls};
use futures_util::future::join_all;
use ratelimit_actix::{Algorithm, Limiter, OnError, PostgresStore, RateLimit, Rule};

use crate::{
    harness::{
        postgres::Postgres,
        process::Server,
        redis::{Cluster, Redis},
    },
    report::{self, Target},
    requests::{PLENTY, address, block_on, from, ok},
};

/// Several times a lease's life.
const ROUND: Duration = Duration::from_millis(1000);
pub(crate) const MINUTE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub(crate) struct Load {
    pub in_flight: usize,
    pub keys: u32,
    pub max: u32,
}

pub(crate) const BUSY: Load = Load { in_flight: 256, keys: 10_000, max: PLENTY };
pub(crate) const LONE: Load = Load { in_flight: 1, keys: 100_000, ..BUSY };

/// Keeps contestants' counters apart.
pub(crate) fn fresh_name() -> String {
    static NAMES: AtomicU32 = AtomicU32::new(0);
    format!("rule{}", NAMES.fetch_add(1, Relaxed))
}

pub(crate) fn rule(max: u32) -> Rule {
    Rule::builder(fresh_name()).key("<ip>").max(max).window(MINUTE).on_error(OnError::Closed).build().unwrap()
}

pub(crate) fn direct(limiter: &Limiter, max: u32) -> impl AsyncFn(u32) -> bool + use<> {
    with_rule(limiter, rule(max))
}

fn one_second(max: u32, algorithm: Algorithm) -> Rule {
    Rule::builder(fresh_name()).key("<ip>").max(max).window("1s").algorithm(algorithm).build().unwrap()
}

pub(crate) fn with_rule(limiter: &Limiter, rule: Rule) -> impl AsyncFn(u32) -> bool + use<> {
    let limiter = limiter.clone();
    async move |client| match limiter.check(&rule, address(client)).await {
        Ok(_) => true,
        Err(rejection) if rejection.status() == 429 => false,
        Err(rejection) => panic!("{rejection}"),
    }
}

/// Thousands of decisions a second.
fn rate(load: Load, decide: &Rc<impl AsyncFn(u32) -> bool + 'static>) -> f64 {
    let started = Instant::now();
    let caller = |_| {
        let decide = decide.clone();
        actix_web::rt::spawn(async move {
            let mut calls = 0;
            // Reading the clock would be a third of a call that needs no store.
            while (load.in_flight > 1 && calls % 4 != 0) || started.elapsed() < ROUND {
                assert!(decide(fastrand::u32(..load.keys)).await || load.max < PLENTY);
                calls += 1;
            }
            calls
        })
    };
    let calls: u32 =
        block_on(async { join_all((0..load.in_flight).map(caller)).await }).into_iter().map(Result::unwrap).sum();
    f64::from(calls) / started.elapsed().as_secs_f64() / 1000.0
}

pub(crate) fn row<A, B>(work: &str, target: Target, load: Load, ours: impl Fn(u32) -> A, peer: impl Fn(u32) -> B)
where
    A: AsyncFn(u32) -> bool + 'static,
    B: AsyncFn(u32) -> bool + 'static,
{
    fn assert_admits_five(decide: impl AsyncFn(u32) -> bool) {
        let admitted = (0..40).filter(|call| block_on(decide(call % 2))).count();
        assert_eq!(admitted, 10, "a contestant does not enforce its limit");
    }
    if !report::is_wanted(work) {
        return;
    }
    assert_admits_five(ours(5));
    assert_admits_five(peer(5));
    let (ours, peer) = (Rc::new(ours(load.max)), Rc::new(peer(load.max)));
    report::compare(work, "k/s", target, 5, || rate(load, &ours), || rate(load, &peer));
}

pub(crate) fn run_redis() {
    report::header();
    let redis = Redis::start();
    let limiter = Limiter::builder().store_url(redis.url()).build().unwrap();
    let unleased = Limiter::builder().store_url(redis.url()).leases(false).build().unwrap();
    let connection =
        block_on(peer_redis::aio::ConnectionManager::new(peer_redis::Client::open(redis.url()).unwrap())).unwrap();
    let backend = RedisBackend::builder(connection).build();

    let ours = |max| direct(&limiter, max);
    let peer = |max: u32| {
        let (backend, name) = (backend.clone(), fresh_name());
        async move |client| {
            let input =
                SimpleInput { interval: MINUTE, max_requests: max.into(), key: format!("{name}:{}", address(client)) };
            backend.request(input).await.unwrap().0.is_allowed()
        }
    };
    let ours_stacked = |max: u32| {
        let app = App::new().app_data(limiter.clone()).wrap(RateLimit::new([max, max * 2, max * 4].map(rule)));
        let service = block_on(test::init_service(app.route("/", web::to(ok))));
        async move |client| service.call(from(client).to_request()).await.unwrap().status() == 200
    };
    let peer_stacked = |max: u32| {
        let layer = |max: u32| {
            let input =
                SimpleInputFunctionBuilder::new(MINUTE, max.into()).custom_key(&fresh_name()).peer_ip_key().build();
            RateLimiter::builder(backend.clone(), input)
        };
        let app =
            App::new().wrap(layer(max).add_headers().build()).wrap(layer(max * 2).build()).wrap(layer(max * 4).build());
        let service = block_on(test::init_service(app.route("/", web::to(ok))));
        async move |client| service.call(from(client).to_request()).await.unwrap().status() == 200
    };
    let limitation = |max: u32| {
        let limiter =
            actix_limitation::Limiter::builder(redis.url()).limit(max as usize).period(MINUTE).build().unwrap();
        let name = fresh_name();
        async move |client| limiter.count(format!("{name}:{}", address(client))).await.is_ok()
    };

    let named = |work: &str| format!("Redis, {work}; actix-extensible-rate-limit");
    row(&named("one rule, 256 in flight"), Target::AtLeast(2.0), BUSY, ours, peer);
    row(&named("three rules, 256 in flight"), Target::AtLeast(2.5), BUSY, ours_stacked, peer_stacked);
    row(&named("one rule, one in flight"), Target::AtLeast(0.9), LONE, ours, peer);
    row(&named("three rules, one in flight"), Target::AtLeast(2.5), LONE, ours_stacked, peer_stacked);
    row(
        &named("a refused flood from 100 clients"),
        Target::AtLeast(10.0),
        Load { keys: 100, max: 5, ..BUSY },
        ours,
        peer,
    );
    row(
        &named("one rule, 2,560 in flight, 100,000 keys"),
        Target::None,
        Load { in_flight: 2560, keys: 100_000, ..BUSY },
        ours,
        peer,
    );
    // It opens a connection for each request, so more in flight would run out of ports.
    row("Redis, one rule, one in flight; actix-limitation", Target::None, LONE, ours, limitation);
    // It fills within the first round, and from then on each hit lets about one expire.
    let logged = |max| with_rule(&limiter, one_second(max, Algorithm::Log));
    let sliding = |max| with_rule(&unleased, one_second(max, Algorithm::Sliding));
    row(
        "Redis, a `log` of one second on one key, one in flight; our `sliding`",
        Target::None,
        Load { keys: 1, ..LONE },
        logged,
        sliding,
    );
    if report::is_wanted("Cluster") {
        let cluster = Cluster::start();
        let sharded = Limiter::builder().store_url(cluster.url()).build().unwrap();
        let (work, quiet) = ("Redis Cluster of three, quiet keys; our standalone rate", Load { keys: 1 << 20, ..BUSY });
        row(work, Target::AtLeast(0.5), quiet, |max| direct(&sharded, max), ours);
    }
    // Last, as it fills the server.
    row(&named("one rule, 256 in flight, ever new keys"), Target::None, Load { keys: 1 << 30, ..BUSY }, ours, peer);
}

const UPSERT: &str = "INSERT INTO plain VALUES ($1, 1, now() + interval '1 minute') ON CONFLICT (key) DO UPDATE SET
    hits = CASE WHEN plain.expires_at < now() THEN 1 ELSE plain.hits + 1 END,
    expires_at = CASE WHEN plain.expires_at < now() THEN excluded.expires_at ELSE plain.expires_at END
    RETURNING hits";

pub(crate) fn run_postgres() {
    report::header();
    let postgres = Postgres::start();
    postgres.sql("CREATE TABLE plain (key text PRIMARY KEY, hits bigint NOT NULL, expires_at timestamptz NOT NULL) WITH (fillfactor = 70)");
    let pool = || Pool::builder(Manager::new(postgres.url().parse().unwrap(), NoTls)).max_size(5).build().unwrap();
    let (limiter, peer_pool) =
        (Limiter::builder().store(PostgresStore::from_pool(pool())).store_timeout(MINUTE).build().unwrap(), pool());
    let peer = |max: u32| {
        let (pool, name) = (peer_pool.clone(), fresh_name());
        async move |client| {
            let connection = pool.get().await.unwrap();
            let upsert = connection.prepare_cached(UPSERT).await.unwrap();
            connection.query_one(&upsert, &[&format!("{name}:{}", address(client))]).await.unwrap().get::<_, i64>(0)
                <= max.into()
        }
    };
    let rows = [
        ("64 in flight, 10,000 keys", Target::AtLeast(3.0), 64, 10_000),
        ("256 in flight, 100 busy keys", Target::AtLeast(100.0), 256, 100),
        ("640 in flight, 100,000 keys", Target::None, 640, 100_000),
        ("one in flight", Target::AtLeast(0.8), 1, 10_000),
    ];
    for (work, target, in_flight, keys) in rows {
        let work = format!("PostgreSQL, {work}; one prepared upsert a request");
        row(&work, target, Load { in_flight, keys, max: PLENTY }, |max| direct(&limiter, max), peer);
    }
}
