//! A seeded fleet of real limiters around one store, on a fake clock and one thread.

use std::{
    cell::RefCell,
    rc::Rc,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use fastrand::Rng;
use futures_util::{FutureExt as _, StreamExt as _, future::LocalBoxFuture, stream::FuturesUnordered};
use parking_lot::Mutex;

use super::{Leases, returning::INTERVAL};
use crate::{
    FakeClock, Limiter, Rule,
    clock::{Clock, Micros, SECOND},
    grammar::{Algorithm, OnError},
    store::{Charge, MemoryStore, Settlement, Store, StoreError, Verdict, async_trait},
};

const STEP: Micros = 2000;

/// One instance's way to the store.
struct Network {
    store: MemoryStore,
    clock: FakeClock,
    rng: Mutex<Rng>,
    has_faults: bool,
    is_cut: AtomicBool,
}

impl Network {
    /// A message takes up to 4 ms. With faults, some take longer than a lease lives, and some are lost.
    async fn travel(&self) -> Result<(), StoreError> {
        let (delay, is_lost) = {
            let mut rng = self.rng.lock();
            let longest = if self.has_faults && rng.u8(..40) == 0 { 600_000 } else { 4000 };
            (rng.u64(..longest), self.has_faults && rng.u8(..80) == 0)
        };
        if !self.is_cut.load(SeqCst) {
            Clock::Fake(self.clock.clone()).sleep_until(self.clock.now() + delay).await;
        }
        if is_lost || self.is_cut.load(SeqCst) { Err(StoreError::new("lost")) } else { Ok(()) }
    }

    async fn call<T>(&self, call: impl Future<Output = Result<T, StoreError>>) -> Result<T, StoreError> {
        self.travel().await?;
        let answer = call.await;
        self.travel().await.and(answer)
    }
}

#[async_trait]
impl Store for Network {
    async fn charge(&self, charges: &[Charge]) -> Result<Vec<Verdict>, StoreError> {
        self.call(self.store.charge(charges)).await
    }

    async fn settle(&self, charge: &Charge, settlement: Settlement) -> Result<Verdict, StoreError> {
        self.call(self.store.settle(charge, settlement)).await
    }
}

/// A request, which was decided at some moment from `asked_at` to `answered_at`.
#[derive(Clone, Copy, Debug)]
struct Request {
    cost: u64,
    asked_at: Micros,
    answered_at: Micros,
    /// The time in its receipt, if it was admitted.
    counted_at: Option<Micros>,
}

struct Fleet {
    rule: Rule,
    clock: FakeClock,
    store: MemoryStore,
    rng: Rng,
    has_faults: bool,
    instances: Vec<(Limiter, Arc<Network>)>,
    running: FuturesUnordered<LocalBoxFuture<'static, ()>>,
    /// Dropping one would wait for its calls in `running`.
    crashed: Vec<Limiter>,
    sent: u64,
    answered: Rc<RefCell<Vec<Request>>>,
}

fn leases(limiter: &Limiter) -> &Leases {
    limiter.0.shared.as_ref().and_then(|shared| shared.leases.as_ref()).unwrap()
}

impl Fleet {
    fn new(seed: u64, algorithm: Algorithm, has_faults: bool) -> Self {
        let (mut rng, clock) = (Rng::with_seed(seed), FakeClock::new());
        let (max, seconds) = ([100, 400, 1500][rng.usize(..3)], [1, 3, 8][rng.usize(..3)]);
        let rule = Rule::builder(format!("simulated {algorithm} {seed} {has_faults}")).key("all").algorithm(algorithm);
        let rule = rule.max(max).window(Duration::from_secs(seconds)).build().unwrap();
        let (store, count) = (MemoryStore::with_clock(100, clock.clone()), rng.usize(2..=8));
        let (instances, running, crashed, sent, answered) = Default::default();
        let mut fleet = Self { rule, clock, store, rng, has_faults, instances, running, crashed, sent, answered };
        fleet.instances = (0..count).map(|_| fleet.start_instance()).collect();
        fleet
    }

    fn start_instance(&mut self) -> (Limiter, Arc<Network>) {
        let (store, clock) = (self.store.clone(), self.clock.clone());
        let (rng, has_faults) = (self.rng.fork().into(), self.has_faults);
        let network = Arc::new(Network { store, clock, rng, has_faults, is_cut: false.into() });
        let limiter = Limiter::builder()
            .store(network.clone())
            .local_store(MemoryStore::with_clock(100, self.clock.clone()))
            .on_error(OnError::Closed)
            .store_timeout(Duration::from_secs(60))
            .leases(true)
            .fleet_controls(false)
            .build()
            .unwrap();
        // `step` returns the leases in place of the background thread, whose pace no seed decides.
        leases(&limiter).is_tended.store(true, SeqCst);
        (limiter, network)
    }

    fn limit(&self) -> (u64, Micros) {
        (self.rule.max().unwrap(), self.rule.set.window)
    }

    fn send(&mut self, instance: usize, cost: u64) {
        let (limiter, rule) = (self.instances[instance].0.clone(), self.rule.clone());
        let (clock, answered, asked_at) = (self.clock.clone(), self.answered.clone(), self.clock.now());
        self.sent += cost;
        self.running.push(Box::pin(async move {
            let permit = limiter.check(&rule, ()).cost(cost).await.ok();
            let counted_at = permit.map(|permit| permit.claims[0].verdict.receipt.unwrap().at);
            answered.borrow_mut().push(Request { cost, asked_at, answered_at: clock.now(), counted_at });
        }));
    }

    async fn step(&mut self) {
        for (limiter, _) in self.instances.iter().filter(|_| self.clock.now().is_multiple_of(INTERVAL)) {
            let unspent = leases(limiter).take_unspent(self.clock.now());
            self.running.push(Box::pin(limiter.0.shared.clone().unwrap().refund_all(unspent)));
        }
        // `FuturesUnordered` also pauses while some of its futures could go on.
        for _ in 0..3 {
            while let Some(Some(())) = tokio::task::unconstrained(self.running.next()).now_or_never() {}
        }
        self.clock.advance(Duration::from_micros(STEP));
    }

    fn crash(&mut self, instance: usize) {
        let successor = self.start_instance();
        let (limiter, network) = std::mem::replace(&mut self.instances[instance], successor);
        network.is_cut.store(true, SeqCst);
        leases(&limiter).take_unspent(Micros::MAX);
        self.crashed.push(limiter);
    }

    /// Trickles, bursts and idle gaps, on a few instances or on all. `room` is the weight that may be sent now.
    async fn run(&mut self, room: impl Fn(&Self) -> u64) -> Vec<Request> {
        let ((max, window), mut rng) = (self.limit(), self.rng.fork());
        let mut phases = Vec::new();
        for _ in 0..10 {
            let (even_pace, some) = ((max * STEP) as f64 / window as f64, rng.usize(1..=self.instances.len()));
            match rng.u8(..6) {
                0 => phases.push((0.0, window - rng.u64(..400_000), some)),
                1 => phases.push((even_pace * rng.f64(), rng.u64(..window), some)),
                2 => phases.push((max as f64 / 200.0, rng.u64(..400_000), some)),
                // The last hits come from a lease, and a burst meets their expiry.
                3 => phases.extend([
                    (0.0, window + window / 8, 1),
                    (max as f64 / 2000.0, 100_000 + rng.u64(..200_000), 1),
                    (0.0, window - 400_000, 1),
                    (max as f64 / 60.0, 500_000, some),
                ]),
                // All take leases, and then one gets the rest of the burst.
                _ => phases.extend([
                    (0.0, window + rng.u64(..window / 8), some),
                    (max as f64 / 100.0, rng.u64(..100_000), self.instances.len()),
                    (max as f64 / 30.0, rng.u64(..120_000), 1),
                ]),
            }
        }
        for (pace, span, busy) in phases {
            let heaviest = [1, 1, 3][rng.usize(..3)];
            for _ in 0..span / STEP {
                let count = (pace + rng.f64()) as u64;
                let mut room = if count > 0 { room(self) } else { 0 };
                for _ in 0..count {
                    let cost = if rng.u16(..3000) == 0 { room.min(max) } else { rng.u64(1..=heaviest).min(room) };
                    room -= cost;
                    if cost > 0 {
                        self.send(rng.usize(..busy), cost);
                    }
                }
                if self.has_faults && rng.u16(..400) == 0 {
                    self.crash(rng.usize(..busy));
                }
                self.step().await;
            }
        }
        for _ in 0..2 * SECOND / STEP {
            self.step().await;
        }
        self.answered.take()
    }
}

impl Drop for Fleet {
    fn drop(&mut self) {
        self.instances.iter().for_each(|(_, network)| network.is_cut.store(true, SeqCst));
    }
}

/// Only hits that were surely made within a span are held against it.
fn assert_promise(algorithm: Algorithm, (max, window): (u64, Micros), requests: &[Request], seed: u64) {
    let mut hits: Vec<&Request> = requests.iter().filter(|request| request.counted_at.is_some()).collect();
    hits.sort_by_key(|hit| hit.answered_at);
    let mut starts: Vec<Micros> = hits.iter().map(|hit| hit.asked_at).collect();
    starts.sort_unstable();
    starts.dedup();
    if algorithm == Algorithm::Fixed {
        hits.sort_by_key(|hit| hit.counted_at);
        for window_hits in hits.chunk_by(|a, b| a.counted_at == b.counted_at) {
            let end = window_hits[0].counted_at.unwrap() + window;
            assert!(window_hits.iter().all(|hit| hit.asked_at < end), "seed {seed}: a hit came after its window");
            assert!(window_hits.iter().map(|hit| hit.cost).sum::<u64>() <= max, "seed {seed}: a window is over");
        }
        return;
    }
    for start in starts {
        let later = &hits[hits.partition_point(|hit| hit.answered_at < start)..];
        let mut weight = 0;
        for hit in later.iter().take_while(|hit| hit.answered_at < start + window).filter(|hit| hit.asked_at >= start) {
            weight += hit.cost;
            let refill = if algorithm == Algorithm::Bucket { (hit.answered_at - start) * max / window } else { 0 };
            assert!(weight <= max + refill, "seed {seed}, {algorithm}: {weight} of {max} from {start} to {hit:?}");
        }
    }
}

fn simulate(each_seed: impl AsyncFn(u64, Algorithm)) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let seeds = std::env::var("LEASE_SEEDS").map_or(6, |seeds| seeds.parse().unwrap());
    for (algorithm, seeds) in
        [(Algorithm::Sliding, 2 * seeds), (Algorithm::Fixed, seeds), (Algorithm::Log, 2), (Algorithm::Bucket, 2)]
    {
        (0..seeds).for_each(|seed| runtime.block_on(each_seed(seed, algorithm)));
    }
}

#[test]
fn no_delay_loss_or_crash_lifts_a_limit() {
    let (from_leases, refused) = (AtomicU64::new(0), AtomicU64::new(0));
    simulate(async |seed, algorithm| {
        // Lost replies leave charges behind, which would hide an excess of a few hits.
        let mut fleet = Fleet::new(seed, algorithm, seed % 2 == 0);
        let requests = fleet.run(|_| u64::MAX).await;
        assert_promise(algorithm, fleet.limit(), &requests, seed);
        let at_once = requests.iter().filter(|it| it.counted_at.is_some() && it.answered_at == it.asked_at);
        from_leases.fetch_add(at_once.count() as u64, SeqCst);
        refused.fetch_add(requests.iter().filter(|it| it.counted_at.is_none()).count() as u64, SeqCst);
    });
    assert!(from_leases.load(SeqCst) > 1000 && refused.load(SeqCst) > 1000, "{from_leases:?}, {refused:?}");
}

#[test]
fn without_faults_no_client_within_its_limit_is_refused() {
    let held = AtomicU64::new(0);
    simulate(async |seed, algorithm| {
        let mut fleet = Fleet::new(seed, algorithm, false);
        let (max, window) = fleet.limit();
        // `sliding` promises the allowance back a 32nd of the window late at most.
        let room = |fleet: &Fleet| {
            let answered = fleet.answered.borrow();
            let expired = answered.iter().take_while(|it| it.answered_at + window + window / 32 <= fleet.clock.now());
            max - (fleet.sent - expired.map(|it| it.cost).sum::<u64>())
        };
        let requests = fleet.run(room).await;
        assert_eq!(requests.iter().map(|it| it.cost).sum::<u64>(), fleet.sent, "seed {seed}: a request has no answer");
        for request in requests {
            assert!(request.counted_at.is_some(), "seed {seed}, {algorithm}: {request:?} was refused");
            assert!(request.answered_at - request.asked_at < 420_000, "seed {seed}, {algorithm}: {request:?} was slow");
            held.fetch_add((request.answered_at - request.asked_at > 50_000).into(), SeqCst);
        }
    });
    assert!(held.load(SeqCst) > 20, "leases kept only {held:?} requests waiting");
}
