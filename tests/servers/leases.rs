//! Leases on real stores. The simulation in the core has the faults.

use std::{
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use actix_web::{App, HttpResponse, web};
use futures_util::{FutureExt as _, future::join_all};
use ratelimit_actix::{
    FakeClock, Limiter, MemoryStore, OnError, PostgresStore, RateLimit, RedisStore, Rule, Store, rate_limit, rule,
    store::{Charge, Settlement, StoreError, Verdict, async_trait},
};

use crate::{
    every_store::patient,
    harness::{
        postgres::Postgres,
        process::Server,
        redis::{Cluster, Redis},
    },
    support::{
        app::{get, start, times},
        sockets::eventually,
    },
};

#[derive(Clone)]
struct Counted {
    store: Arc<dyn Store>,
    charges: Arc<AtomicUsize>,
    settlements: Arc<AtomicUsize>,
    /// With `false`, it is a store whose own algorithms know no leases.
    grants_leases: bool,
    fails_settlements: bool,
    /// The store's and its instances', unless they are on real ones.
    clock: Option<FakeClock>,
}

#[async_trait]
impl Store for Counted {
    async fn charge(&self, charges: &[Charge]) -> Result<Vec<Verdict>, StoreError> {
        let mut charges = charges.to_vec();
        charges.iter_mut().filter(|_| !self.grants_leases).for_each(|charge| charge.terms.lease_ms = 0);
        self.store.charge(&charges).await.inspect(|_| _ = self.charges.fetch_add(1, SeqCst))
    }

    async fn settle(&self, charge: &Charge, settlement: Settlement) -> Result<Verdict, StoreError> {
        self.settlements.fetch_add(1, SeqCst);
        if self.fails_settlements {
            return Err(StoreError::new("lost"));
        }
        self.store.settle(charge, settlement).await
    }
}

impl Counted {
    fn new(store: impl Store) -> Self {
        Self {
            store: Arc::new(store),
            charges: Arc::default(),
            settlements: Arc::default(),
            grants_leases: true,
            fails_settlements: false,
            clock: None,
        }
    }

    fn instance(&self, has_leases: bool) -> Limiter {
        let local = self.clock.clone().map_or_else(|| MemoryStore::private(100), |it| MemoryStore::with_clock(100, it));
        let builder = Limiter::builder().store(self.clone()).local_store(local).fleet_controls(false);
        builder.leases(has_leases).on_error(OnError::Closed).store_timeout(Duration::from_secs(20)).build().unwrap()
    }

    /// Awaits a call that must wait for `holder`'s leases. Once it has asked about them, they lapse.
    async fn outwait<T>(&self, holder: &Limiter, call: impl Future<Output = T>) -> T {
        self.take_charges();
        let lapse = async {
            eventually("the call's question", async || self.charges.load(SeqCst) >= 2).await;
            holder.return_leases().await;
            self.clock.as_ref().unwrap().advance(Duration::from_millis(370));
        };
        tokio::join!(biased; call, lapse).0
    }

    /// The charges that the store has answered since this was last asked.
    fn take_charges(&self) -> usize {
        self.charges.swap(0, SeqCst)
    }
}

async fn admit(limiter: &Limiter, rule: &Rule, count: usize) {
    for made in 0..count {
        limiter.check(rule, ()).await.unwrap_or_else(|refusal| panic!("{} after {made}: {refusal}", rule.name()));
    }
}

async fn used(limiter: &Limiter, rule: &Rule) -> u64 {
    limiter.peek(rule.name(), ()).await.unwrap().used
}

async fn admits_exactly_max_over_three_instances(store: Counted) {
    let instances = [(); 3].map(|()| store.instance(true));
    for rule in [
        rule!(name = "leased-sliding", key = "all", max = 1200, window = "1h"),
        rule!(name = "leased-fixed", key = "all", max = 1200, window = "1h", algorithm = "fixed"),
        rule!(name = "leased-month", key = "all", max = 1200, window = "calendar month"),
    ] {
        store.take_charges();
        admit(&instances[0], &rule, 60).await;
        assert!(store.take_charges() < 40, "{} took no leases", rule.name());
        for (instance, count) in [(2, 9), (0, 431), (1, 130), (2, 45), (0, 21), (1, 504)] {
            admit(&instances[instance], &rule, count).await;
        }
        for instance in &instances {
            assert_eq!(instance.check(&rule, ()).await.unwrap_err().status(), 429, "{}", rule.name());
        }
        assert_eq!(used(&instances[2], &rule).await, 1200);
    }
}

#[actix_web::test]
async fn exactly_max_requests_pass_on_redis() {
    let (redis, cluster) = (Redis::start(), Cluster::start());
    for url in [redis.url(), cluster.url()] {
        admits_exactly_max_over_three_instances(Counted::new(RedisStore::from_url(&url).unwrap())).await;
    }
}

#[actix_web::test]
async fn exactly_max_requests_pass_on_postgres() {
    let postgres = Postgres::start();
    admits_exactly_max_over_three_instances(Counted::new(PostgresStore::from_url(&postgres.url()).unwrap())).await;
}

/// Its clock stands still, so no lease ends unless a test says so.
fn on_redis() -> (Redis, Counted) {
    let (redis, clock) = (Redis::start(), FakeClock::new());
    let store = Counted::new(RedisStore::from_url(&redis.url()).unwrap().with_clock(clock.clone()));
    (redis, Counted { clock: Some(clock), ..store })
}

#[actix_web::test]
async fn a_call_that_only_a_lease_keeps_out_waits_and_a_later_refusal_does_not() {
    let (_redis, store) = on_redis();
    let (holder, other) = (store.instance(true), store.instance(true));
    let rule = rule!(name = "kept-out", key = "all", max = 10_000, window = "1h");
    admit(&holder, &rule, 20).await;
    assert_eq!(used(&holder, &rule).await, 20);
    assert!((21..=1020).contains(&used(&other, &rule).await), "a lease holds up to a tenth");
    assert_eq!(store.outwait(&holder, other.check(&rule, ()).cost(9980)).await.unwrap().remaining(), Some(0));
    store.take_charges();
    assert!(other.check(&rule, ()).await.is_err() && other.check(&rule, ()).await.is_err());
    assert_eq!(store.take_charges(), 2, "the refusal is asked about once, and then remembered");
}

#[actix_web::test]
async fn what_is_left_goes_back_when_a_lease_ends_or_its_instance_stops() {
    let (_redis, store) = on_redis();
    let (observer, rule) = (store.instance(true), rule!(name = "left", key = "all", max = 100_000, window = "1h"));
    let [idle, returning, dropped] = [(); 3].map(|()| store.instance(true));
    admit(&idle, &rule, 30).await;
    assert!(used(&observer, &rule).await > 30);
    eventually("the lease to go back", async || {
        store.clock.as_ref().unwrap().advance(Duration::from_millis(100));
        used(&observer, &rule).await == 30
    })
    .await;
    admit(&returning, &rule, 30).await;
    returning.return_leases().await;
    assert_eq!(used(&observer, &rule).await, 60);
    admit(&dropped, &rule, 30).await;
    drop(dropped);
    assert_eq!(used(&observer, &rule).await, 90);
}

#[actix_web::test]
async fn a_leased_hit_can_be_refunded_adjusted_reset_and_blocked() {
    let redis = Redis::start();
    let (limiter, observer) = (patient(&redis.url()), patient(&redis.url()));
    let rule = rule!(name = "settled", key = "all", max = 100_000, window = "1h");
    admit(&limiter, &rule, 30).await;
    limiter.check(&rule, ()).await.unwrap().refund().await.unwrap();
    limiter.check(&rule, ()).await.unwrap().adjust(70).await.unwrap();
    limiter.return_leases().await;
    assert_eq!(used(&observer, &rule).await, 100);

    admit(&limiter, &rule, 30).await;
    limiter.check(&rule, ()).await.unwrap().adjust(200_000).await.unwrap();
    assert!(limiter.check(&rule, ()).await.is_err(), "a debt ends the lease");
    limiter.reset(rule.name(), ()).await.unwrap();
    admit(&limiter, &rule, 30).await;
    limiter.reset(rule.name(), ()).await.unwrap();
    assert_eq!(limiter.check(&rule, ()).await.unwrap().remaining(), Some(99_999));
    admit(&limiter, &rule, 30).await;
    limiter.block(rule.name(), (), "1h").await.unwrap();
    assert!(limiter.check(&rule, ()).await.is_err());
}

#[actix_web::test]
async fn a_lease_is_charged_nothing_for_a_call_that_another_rule_refuses() {
    let (_redis, store) = on_redis();
    let limiter = store.instance(true);
    let wide = rule!(name = "wide-of-two", key = "all", max = 100_000, window = "1h");
    let narrow = rule!(name = "narrow-of-two", key = "all", max = 1000, window = "1h");
    let mut admitted = 0;
    for call in 0..1100 {
        if call == 900 {
            store.clock.as_ref().unwrap().advance(Duration::from_secs(1));
            limiter.return_leases().await;
        }
        admitted += u64::from(limiter.check(&wide, ()).and(&narrow, ()).await.is_ok());
    }
    limiter.return_leases().await;
    assert_eq!([admitted, used(&limiter, &wide).await, used(&limiter, &narrow).await], [1000; 3]);
    assert!(store.take_charges() < 980, "no call was admitted from both leases");
}

#[actix_web::test]
async fn the_attribute_and_the_guard_lease_too_and_their_headers_count_down() {
    #[rate_limit(name = "leased-handler", key = "all", max = 50_000, window = "1h")]
    async fn handler() -> HttpResponse {
        HttpResponse::Ok().finish()
    }
    let (_redis, store) = on_redis();
    let guard = RateLimit::new([rule!(name = "leased-guard", key = "all", max = 90_000, window = "1h")]);
    let client = start(App::new().app_data(store.instance(true)).wrap(guard).route("/", web::to(handler))).await;
    assert_eq!(client.statuses(times(499, || get("/"))).await, [200; 499]);
    assert_eq!(client.send(get("/")).await.limits().unwrap()[1], 49_500);
    assert!(store.take_charges() < 100);
}

#[actix_web::test]
async fn some_rules_keys_and_stores_take_no_lease() {
    let (_redis, store) = on_redis();
    let limiter = store.instance(true);
    for rule in [
        rule!(name = "no-small", key = "all", max = 99, window = "1h"),
        rule!(name = "no-log", key = "all", max = 9000, window = "1h", algorithm = "log"),
        rule!(name = "no-bucket", key = "all", max = 9000, window = "1h", algorithm = "bucket"),
        rule!(name = "no-count", key = "all", max = 9000, window = "1h", count = "successes"),
        rule!(name = "no-block", key = "all", max = 9000, window = "1h", block = "2h"),
        rule!(name = "no-wait", key = "all", max = 9000, window = "1h", wait = "1s"),
        rule!(name = "no-shadow", key = "all", max = 9000, window = "1h", shadow = true),
        rule!(name = "no-slots", key = "all", concurrent = 9000),
    ] {
        admit(&limiter, &rule, 40).await;
        assert_eq!(store.take_charges(), 40, "{}", rule.name());
    }
    let rule = rule!(name = "no-quiet", key = "<id>", max = 9000, window = "1h");
    for call in 0..120 {
        limiter.check(&rule, call / 3).await.unwrap();
    }
    assert_eq!(store.take_charges(), 120);

    let rule = rule!(name = "no-store", key = "all", max = 9000, window = "1h");
    for limiter in [store.instance(false), Counted { grants_leases: false, ..store.clone() }.instance(true)] {
        admit(&limiter, &rule, 40).await;
        assert_eq!(store.take_charges(), 40);
    }
    assert_eq!(used(&limiter, &rule).await, 80);
}

#[actix_web::test]
async fn a_refusal_by_another_rule_does_not_make_one_by_leases_stick() {
    let (_redis, store) = on_redis();
    let (holder, other) = (store.instance(true), store.instance(true));
    let global = rule!(name = "sticky-global", key = "all", max = 10_000, window = "1h");
    let own = rule!(name = "sticky-own", key = "all", max = 1, window = "1h");
    admit(&other, &own, 1).await;
    admit(&holder, &global, 20).await;
    assert!(other.check(&global, ()).cost(9980).and(&own, ()).await.is_err());
    store.outwait(&holder, other.check(&global, ()).cost(9980)).await.unwrap();
}

#[actix_web::test]
async fn a_lowered_max_is_not_refused_for_the_leases_of_the_earlier_one() {
    let (_redis, store) = on_redis();
    let (limiter, rule) = (store.instance(true), rule!(name = "lowered", key = "all", max = 100_000, window = "1h"));
    admit(&limiter, &rule, 25).await;
    assert_eq!(store.outwait(&limiter, limiter.check(&rule, ()).max(26)).await.unwrap().remaining(), Some(0));
    admit(&limiter, &rule, 10).await;
    let large = limiter.check(&rule, ()).max(2000).cost(1964);
    assert_eq!(store.outwait(&limiter, large).await.unwrap().remaining(), Some(0));
}

#[actix_web::test]
async fn calls_that_wait_for_leases_leave_other_counters_lines_free() {
    let (_redis, store) = on_redis();
    let (limiter, flooder) = (store.instance(true), rule!(name = "flooder", key = "all", max = 2000, window = "1h"));
    // Its line has eight places, and it takes no lease.
    let global = rule!(name = "beside-flooder", key = "all", max = 800, window = "1h", cost = 100, algorithm = "log");
    admit(&limiter, &flooder, 20).await;
    let mut flood = pin!(join_all((0..8).map(|_| limiter.check(&flooder, ()).cost(1980).and(&global, ()))));
    assert!((&mut flood).now_or_never().is_none());
    tokio::select! {
        _ = flood => panic!("the flood did not wait"),
        other = limiter.check(&global, ()) => drop(other.unwrap()),
    }
}

#[actix_web::test]
async fn a_lease_is_taken_while_its_slot_moves() {
    let (cluster, rule) = (Cluster::start(), rule!(name = "moving", key = "all", max = 100_000, window = "1h"));
    let store = Counted::new(RedisStore::from_url(&cluster.url()).unwrap());
    let limiter = store.instance(true);
    admit(&limiter, &rule, 1).await;
    let from = cluster.0.iter().position(|node| node.run::<usize>("DBSIZE") == 1).unwrap();
    let (from, to) = (&cluster.0[from], &cluster.0[(from + 1) % 3]);
    let slot: u16 = from.run(&format!("CLUSTER KEYSLOT {}", from.run::<String>("RANDOMKEY")));
    to.run::<()>(&format!("CLUSTER SETSLOT {slot} IMPORTING {}", from.run::<String>("CLUSTER MYID")));
    from.run::<()>(&format!("CLUSTER SETSLOT {slot} MIGRATING {}", to.run::<String>("CLUSTER MYID")));
    admit(&limiter, &rule, 99).await;
    assert!(store.take_charges() < 50);
    limiter.return_leases().await;
    assert_eq!(used(&limiter, &rule).await, 100);
}

#[actix_web::test]
async fn a_refusal_does_not_wait_for_the_leases_of_instances_that_saw_the_counter_fill() {
    let (_redis, store) = on_redis();
    let instances = [store.instance(true), store.instance(true)];
    let rule = rule!(name = "saw-it-fill", key = "all", max = 400, window = "1h");
    for count in [20, 160] {
        for instance in &instances {
            admit(instance, &rule, count).await;
        }
    }
    admit(&instances[0], &rule, 10).await;
    for instance in &instances {
        instance.return_leases().await;
    }
    admit(&instances[1], &rule, 30).await;
    // The clock stands still, so a call that waited would never end.
    let refused = tokio::time::timeout(Duration::from_secs(20), instances[1].check(&rule, ())).await;
    assert!(refused.unwrap().is_err());
}

#[actix_web::test]
async fn leases_add_no_calls_at_any_steady_pace() {
    for (window, per_second) in [1, 4, 60].into_iter().flat_map(|window| [3, 5, 9, 20, 40, 70].map(|it| (window, it))) {
        let clock = FakeClock::new();
        let store = Counted { clock: Some(clock.clone()), ..Counted::new(MemoryStore::with_clock(10, clock.clone())) };
        let rule = Rule::builder(format!("steady-{window}")).key("all").max(100_000);
        let (limiter, rule) = (store.instance(true), rule.window(Duration::from_secs(window)).build().unwrap());
        for _ in 0..200 {
            admit(&limiter, &rule, 1).await;
            clock.advance(Duration::from_secs(1) / per_second);
        }
        limiter.return_leases().await;
        let calls = store.take_charges() + store.settlements.load(SeqCst);
        assert!(calls <= 202, "{calls} calls for 200 requests, at {per_second} a second in {window} s");
    }
}

#[actix_web::test]
async fn a_share_goes_back_early_only_if_its_lease_has() {
    for (fails_settlements, key, settlements) in [(false, "returned", 2), (true, "lost", 1)] {
        let (_redis, store) = on_redis();
        let limiter = Counted { fails_settlements, ..store.clone() }.instance(true);
        let rule = rule!(name = "early-share", key = "<id>", max = 10_000, window = "1h");
        // The fourth call takes the one lease, and the last fills the counter past three quarters.
        for cost in [1, 1, 1, 1, 8000] {
            limiter.check(&rule, key).cost(cost).await.unwrap();
        }
        limiter.return_leases().await;
        assert_eq!(store.settlements.load(SeqCst), settlements, "{key}");
    }
}
