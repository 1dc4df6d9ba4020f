//! One decision through the direct call, beside governor's keyed limiter.

use std::{hint::black_box, net::IpAddr, num::NonZeroU32, sync::Barrier, time::Instant};

use futures_util::FutureExt;
use governor::{Quota, RateLimiter};
use ratelimit_actix::{KeyValue, Limiter, MemoryStore, Rule};

use crate::{
    report::{self, Target},
    requests::{PLENTY, address},
};

const CALLS: usize = 1_000_000;

pub(crate) fn email(client: u32) -> String {
    format!("user{client}@example.com")
}

/// Decides for each key in turn, and counts the admissions.
pub(crate) trait Decide<K>: Fn(&[K]) -> usize + Sync {}

impl<K, F: Fn(&[K]) -> usize + Sync> Decide<K> for F {}

/// The calls are awaited in one task, as a user's are, so that starting a task is not timed.
pub(crate) fn ours<K: KeyValue>(key: &str, max: u32, keys: u32) -> impl Decide<K> + use<K> {
    let store = MemoryStore::private(MemoryStore::DEFAULT_CAPACITY.max(keys as usize));
    let limiter = Limiter::builder().store(store).build().unwrap();
    let rule = Rule::builder("decisions").key(key).max(max).window("1m").build().unwrap();
    move |keys: &[K]| {
        let task = async {
            let mut admitted = 0;
            for key in keys {
                admitted += usize::from(black_box(&limiter).check(black_box(&rule), key).await.is_ok());
            }
            admitted
        };
        task.now_or_never().unwrap()
    }
}

fn quota(max: u32) -> Quota {
    Quota::per_minute(NonZeroU32::new(max).unwrap())
}

pub(crate) fn peer_by_email(max: u32) -> impl Decide<String> {
    let limiter = RateLimiter::keyed(quota(max));
    move |emails: &[String]| {
        emails.iter().filter(|email| black_box(&limiter).check_key(&format!("reset:{email}")).is_ok()).count()
    }
}

fn peer_by_address(max: u32) -> impl Decide<IpAddr> {
    let limiter = RateLimiter::keyed(quota(max));
    move |addresses: &[IpAddr]| {
        addresses.iter().filter(|address| black_box(&limiter).check_key(*address).is_ok()).count()
    }
}

/// Nanoseconds for each call, as each thread sees it. Threads start at different keys.
fn time<K: Sync>(keys: &[K], threads: usize, decide: &impl Decide<K>) -> f64 {
    let barrier = Barrier::new(threads);
    let run = |thread: usize| {
        let (early, late) = keys.split_at(keys.len() * thread / threads);
        let laps = CALLS.div_ceil(keys.len());
        barrier.wait();
        let started = Instant::now();
        let admitted: usize = (0..laps).map(|_| decide(late) + decide(early)).sum();
        assert_eq!(admitted, laps * keys.len());
        started.elapsed().as_nanos() as f64 / admitted as f64
    };
    std::thread::scope(|scope| {
        let running: Vec<_> = (0..threads).map(|thread| scope.spawn(move || run(thread))).collect();
        running.into_iter().map(|thread| thread.join().unwrap()).sum::<f64>() / threads as f64
    })
}

fn rows<K, P>(kind: &str, template: &str, target: f64, key: fn(u32) -> K, peer: impl Fn(u32) -> P)
where
    K: KeyValue + Sync,
    P: Decide<K>,
{
    for decide in [&ours(template, 5, 2) as &dyn Decide<K>, &peer(5)] {
        assert_eq!(
            decide(&(0..40).map(|call| key(call % 2)).collect::<Vec<_>>()),
            10,
            "a contestant does not enforce its limit"
        );
    }
    for (count, label) in
        [(1, "1 key"), (10_000, "10,000 keys"), (1_000_000, "1,000,000 keys"), (10_000_000, "10,000,000 keys")]
    {
        let (target, rounds, most_threads) =
            if count > 1_000_000 { (Target::None, 3, 1) } else { (Target::AtMost(target), 11, 2) };
        for threads in 1..=most_threads {
            let work =
                format!("Decision, {kind}, {label}, {threads} thread{}; governor", if threads == 1 { "" } else { "s" });
            if !report::is_wanted(&work) {
                continue;
            }
            let mut clients: Vec<u32> = (0..count).cycle().take(count.max(1000) as usize).collect();
            fastrand::Rng::with_seed(1).shuffle(&mut clients);
            let keys: Vec<K> = clients.into_iter().map(key).collect();
            let (ours, peer) = (ours(template, PLENTY, count), peer(PLENTY));
            report::compare(
                &work,
                "ns",
                target,
                rounds,
                || time(&keys, threads, &ours),
                || time(&keys, threads, &peer),
            );
        }
    }
}

pub(crate) fn run() {
    report::header();
    rows("address", "<ip>", 0.5, address, peer_by_address);
    rows("e-mail", "reset:<email>", 0.4, email, peer_by_email);
}
