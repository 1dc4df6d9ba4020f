//! Resident memory, and the longest that the memory store holds a caller.

use std::{
    process::Command,
    time::{Duration, Instant},
};

use futures_util::FutureExt;
use ratelimit_actix::{FakeClock, Limiter, MemoryStore, rule};

use crate::{
    decisions::{Decide, email, ours, peer_by_email},
    harness::process::{output, resident_bytes, wait_until},
    report::{self, Target},
};

const CHILD: &str = "BENCH_MEMORY_CHILD";

/// Each measurement has a process of its own, so that none reuses what another has freed.
pub(crate) fn measure_if_child() -> bool {
    let Ok(task) = std::env::var(CHILD) else { return false };
    let [is_ours, keys, hits]: [u32; 3] =
        task.split(' ').map(|word| word.parse().unwrap()).collect::<Vec<_>>().try_into().unwrap();
    let decide: Box<dyn Decide<String>> =
        if is_ours == 1 { Box::new(ours("reset:<email>", 5, keys)) } else { Box::new(peer_by_email(5)) };
    assert_eq!(decide(&vec![email(0); 20]), 5);
    let before = resident_bytes(std::process::id());
    assert!((0..hits).all(|_| (1..keys).all(|client| decide(&[email(client)]) == 1)));
    println!("{}", (resident_bytes(std::process::id()) - before) as f64 / f64::from(keys));
    true
}

pub(crate) fn run() {
    report::header();
    let rows = [
        ("1,000,000 e-mail keys", 1_000_000, 1, Target::AtMost(0.5)),
        ("300,000 e-mail keys", 300_000, 1, Target::None),
        ("10,000,000 e-mail keys", 10_000_000, 1, Target::None),
        ("1,000,000 e-mail keys, 2 hits each", 1_000_000, 2, Target::None),
        ("1,000,000 e-mail keys, 5 hits each", 1_000_000, 5, Target::None),
    ];
    for (work, keys, hits, target) in rows {
        let measure = |is_ours: u8| {
            output(Command::new(std::env::current_exe().unwrap()).env(CHILD, format!("{is_ours} {keys} {hits}")))
                .parse()
                .unwrap()
        };
        report::compare(
            &format!("Resident memory a key, {work}; governor"),
            "B",
            target,
            2,
            || measure(1),
            || measure(0),
        );
    }
}

fn pauses(work: &str, calls: std::ops::Range<u32>, mut call: impl FnMut(u32)) {
    let timed = |index| {
        let started = Instant::now();
        call(index);
        started.elapsed()
    };
    let mut times: Vec<Duration> = calls.map(timed).collect();
    times.sort_unstable();
    let over = times.iter().filter(|time| **time > Duration::from_millis(1)).count();
    let [median, rare, slowest] =
        [times.len() / 2, times.len() - times.len() / 10_000, times.len() - 1].map(|index| times[index]);
    println!("| {work} | {median:.0?} | {rare:.0?} | {slowest:.0?} | {over} of {} |", times.len());
}

pub(crate) fn run_pauses() {
    println!("| Calls | Median | 99.99% | Slowest | Over 1 ms |\n|---|---|---|---|---|");
    pauses("No limiter: the machine's own pauses", 0..3_000_000, |index| drop(std::hint::black_box(email(index))));
    for (capacity, hits) in [(1_000_000, 1), (1_000_000, 5), (10_000_000, 1)] {
        let clock = FakeClock::new();
        let store = MemoryStore::with_clock(capacity as usize, clock.clone());
        let (limiter, rule) = (
            Limiter::builder().store(store.clone()).build().unwrap(),
            rule!(name = "pauses", key = "<id>", max = 5, window = "1m"),
        );
        let call = |id: u32| assert!(limiter.check(&rule, id).now_or_never().is_some_and(|decision| decision.is_ok()));
        pauses(&format!("Filling a store of {capacity}: resizes"), 0..capacity, call);
        pauses("New keys into that full store: evictions", capacity..capacity + 3_000_000, call);
        assert_eq!(store.counters(), capacity as usize);
        if hits > 1 {
            pauses(&format!("Up to {hits} hits on each key"), 0..capacity * (hits - 1), |index| {
                clock.advance(Duration::from_micros(1));
                call(capacity + 2_000_000 + index % capacity);
            });
        }
        clock.advance(Duration::from_secs(60));
        wait_until("the store's own sweep", || store.counters() < capacity as usize);
        pauses("New keys while all of it is swept", 0..capacity / 2, call);
    }
}
