//! Leases: beside trypema's hybrid mode, which needs Redis 7.2, and beside our own limiter without them.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use actix_web::{App, HttpResponse, dev::Service as _, middleware::Condition, test, web};
use futures_util::{
    FutureExt as _, StreamExt as _,
    future::{join_all, ready},
    stream,
};
use ratelimit_actix::{
    Limiter, RateLimit, RedisStore, Store, rate_limit,
    store::{Charge, Settlement, StoreError, Verdict, async_trait},
};
use trypema::{
    RateLimit as Rate, RateLimitDecision, RateLimiterBuilder as _, WindowSize, hybrid::HybridRateLimiterProvider,
    redis::RedisKey,
};

use crate::{
    harness::{process::Server, redis::Redis},
    report::{self, Target},
    requests::{address, block_on, from, limiter, ok},
    stores::{BUSY, LONE, Load, direct, fresh_name, row, rule, with_rule},
};

const NEW_KEYS: Load = Load { keys: 1 << 30, ..BUSY };

pub(crate) fn run() {
    report::header();
    for (work, target, load) in [
        ("100 busy keys", 3.0, Load { keys: 100, ..BUSY }),
        ("10,000 busy keys", 2.0, BUSY),
        ("ever new keys", 3.0, NEW_KEYS),
    ] {
        // A server and a runtime for each row, since trypema's tasks go on with the keys that it has seen.
        let redis = Redis::start();
        let limiter = Limiter::builder().store_url(redis.url()).build().unwrap();
        let work = format!("Redis, 256 in flight, {work}; trypema hybrid");
        let (ours, peer) = (|max| direct(&limiter, max), |max| trypema(&redis, &fresh_name(), max));
        std::thread::scope(|scope| drop(scope.spawn(|| row(&work, Target::AtLeast(target), load, ours, peer))));
    }
    let redis = Redis::start();
    let [with, without] = [true, false].map(|it| Limiter::builder().store_url(redis.url()).leases(it).build().unwrap());
    for (work, load) in [("256 in flight", NEW_KEYS), ("one in flight", Load { keys: 1 << 30, ..LONE })] {
        let work = format!("Redis, quiet keys, {work}; ours without leases");
        row(&work, Target::AtLeast(1.0), load, |max| direct(&with, max), |max| direct(&without, max));
    }
    let in_memory = limiter().build().unwrap();
    let (load, work) = (Load { keys: 100, ..BUSY }, |entry| format!("Redis, 100 busy keys, {entry}; ours in memory"));
    row(&work("direct call"), Target::None, load, |max| direct(&with, max), |max| direct(&in_memory, max));
    for (entry, is_guard) in [("guard", true), ("attribute", false)] {
        row(&work(entry), Target::None, load, |max| app(&with, max, is_guard), |max| app(&in_memory, max, is_guard));
    }
    if report::is_wanted("Exactness") {
        let (name, rule) = (fresh_name(), rule(10_000));
        let ours =
            [(); 3].map(|()| with_rule(&Limiter::builder().store_url(redis.url()).build().unwrap(), rule.clone()));
        let theirs = [(); 3].map(|()| trypema(&redis, &name, 10_000));
        let (ours, theirs) = (block_on(admitted_by(&ours)), block_on(admitted_by(&theirs)));
        println!(
            "\nExactness: of a burst on three instances at a `max` of 10,000, we admit {ours} and trypema {theirs}."
        );
    }
    if report::is_wanted("Zipf") {
        block_on(zipf_over_three_instances(&redis));
    }
}

#[rate_limit(key = "<ip>", max = *max.get_ref(), window = "1m")]
async fn annotated(max: web::Data<u32>) -> HttpResponse {
    HttpResponse::Ok().finish()
}

/// Whole requests, behind a guard or to an annotated handler.
fn app(limiter: &Limiter, max: u32, is_guard: bool) -> impl AsyncFn(u32) -> bool + use<> {
    let guard = Condition::new(is_guard, RateLimit::new([rule(max)]));
    let app = App::new().app_data(limiter.clone()).app_data(web::Data::new(max)).wrap(guard);
    let service = block_on(test::init_service(app.route("/", if is_guard { web::to(ok) } else { web::to(annotated) })));
    async move |client| service.call(from(client).to_request()).await.unwrap().status() == 200
}

async fn admitted_by(instances: &[impl AsyncFn(u32) -> bool]) -> usize {
    let calls = instances.iter().cycle().take(45_000).map(|decide| decide(0));
    stream::iter(calls).buffer_unordered(256).filter(|is_admitted| ready(*is_admitted)).count().await
}

/// Its keys are made ahead where they are few, so that only its own work is timed.
fn trypema(redis: &Redis, name: &str, max: u32) -> impl AsyncFn(u32) -> bool + use<> {
    let provider = block_on(async {
        let connection = redis::Client::open(redis.url()).unwrap().get_connection_manager().await.unwrap();
        let builder = HybridRateLimiterProvider::builder(connection).prefix(name.to_owned().try_into().unwrap());
        builder.window_size(WindowSize::minutes_or_panic(1)).build().unwrap()
    });
    let key = |client: u32| RedisKey::try_from(address(client).to_string()).unwrap();
    let (keys, rate): (Vec<_>, _) = ((0..BUSY.keys).map(key).collect(), Rate::per_minute_or_panic(max.into()));
    async move |client| {
        let made = (client >= BUSY.keys).then(|| key(client));
        let key = made.as_ref().unwrap_or_else(|| &keys[client as usize]);
        let decision = provider.absolute().inc(key, &rate, 1).await.unwrap();
        matches!(decision, RateLimitDecision::Allowed)
    }
}

/// Redis at least a millisecond away, with a count of the calls to it.
struct Distant(RedisStore, Arc<AtomicU32>);

impl Distant {
    async fn travel(&self) {
        self.1.fetch_add(1, Relaxed);
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}

#[async_trait]
impl Store for Distant {
    async fn charge(&self, charges: &[Charge]) -> Result<Vec<Verdict>, StoreError> {
        self.travel().await;
        self.0.charge(charges).await
    }

    async fn settle(&self, charge: &Charge, settlement: Settlement) -> Result<Verdict, StoreError> {
        self.travel().await;
        self.0.settle(charge, settlement).await
    }
}

async fn zipf_over_three_instances(redis: &Redis) {
    const PER_SECOND: u32 = 20_000;
    const SECONDS: u32 = 10;
    let (calls, rule, mut rng) = (Arc::new(AtomicU32::new(0)), rule(1_000_000), fastrand::Rng::with_seed(1));
    let store = || Distant(RedisStore::from_url(&redis.url()).unwrap(), calls.clone());
    let instances = [(); 3].map(|()| Limiter::builder().store(store()).build().unwrap());
    let add_up = |sum: &mut f64, rank: u32| {
        *sum += f64::from(rank).powf(-1.1);
        Some(*sum)
    };
    let odds: Vec<f64> = (1..=10_000).scan(0.0, add_up).collect();
    let (started, mut waiting) = (Instant::now(), Vec::new());
    for sent in 0..PER_SECOND * SECONDS {
        let due = started + Duration::from_secs(1) * sent / PER_SECOND;
        if due > Instant::now() {
            tokio::time::sleep_until(due.into()).await;
        }
        let draw = rng.f64() * odds[odds.len() - 1];
        let client = address(odds.partition_point(|sum| *sum < draw) as u32);
        let (limiter, rule) = (instances[rng.usize(..3)].clone(), rule.clone());
        let mut call = Box::pin(async move { drop(limiter.check(&rule, client).await.unwrap()) });
        if (&mut call).now_or_never().is_none() {
            waiting.push(actix_web::rt::spawn(call));
        }
    }
    let waited = join_all(waiting).await.into_iter().map(Result::unwrap).count();
    join_all(instances.iter().map(Limiter::return_leases)).await;
    let share = |count: f64| count / f64::from(PER_SECOND * SECONDS);
    println!(
        "\nZipf 1.1 over three instances: {:.3} store calls a request, and {:.0}% of requests waited for one.",
        share(calls.load(Relaxed).into()),
        100.0 * share(waited as f64)
    );
}
