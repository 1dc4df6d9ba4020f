//! Resident memory, and the longest that the memory store holds a caller.

use std::{
    hint::black_box,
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

/// Each measurement has a process of its own, so that none meets what another has freed.
/// It gets one core, as on a busy server, where the store's sweep has none to itself.
fn in_own_process(task: &str) -> String {
    output(Command::new("taskset").args(["--cpu-list", "0"]).arg(std::env::current_exe().unwrap()).env(CHILD, task))
}

pub(crate) fn measure_if_child() -> bool {
    let Ok(task) = std::env::var(CHILD) else { return false };
    if task == "machine" {
        pauses("No limiter: the machine's own pauses", 0..60_000_000, |index| drop(black_box(email(index))));
        return true;
    }
    let [what, keys, hits] = task.split(' ').collect::<Vec<_>>().try_into().unwrap();
    match (what, keys.parse().unwrap(), hits.parse().unwrap()) {
        ("pauses", keys, hits) => pauses_of_store(keys, hits),
        (_, keys, hits) => println!("{}", bytes_per_key(what == "ours", keys, hits)),
    }
    true
}

fn bytes_per_key(is_ours: bool, keys: u32, hits: u32) -> f64 {
    let decide: Box<dyn Decide<String>> =
        if is_ours { Box::new(ours("reset:<email>", 5, keys)) } else { Box::new(peer_by_email(5)) };
    assert_eq!(decide(&vec![email(0); 20]), 5);
    let before = resident_bytes(std::process::id());
    assert!((0..hits).all(|_| (1..keys).all(|client| decide(&[email(client)]) == 1)));
    (resident_bytes(std::process::id()) - before) as f64 / f64::from(keys)
}

pub(crate) fn run() {
    report::header();
    let rows = [
        ("1,000,000 e-mail keys", 1_000_000, 1, Target::AtMost(0.5)),
        ("300,000 e-mail keys", 300_000, 1, Target::None),
        ("10,000,000 e-mail keys", 10_000_000, 1, Target::None),
        ("1,000,000 e-mail keys, 2 hits each", 1_000_000, 2, Target::AtMost(0.9)),
        ("1,000,000 e-mail keys, 5 hits each", 1_000_000, 5, Target::AtMost(0.9)),
    ];
    for (work, keys, hits, target) in rows {
        let measure = |whose: &str| in_own_process(&format!("{whose} {keys} {hits}")).parse().unwrap();
        report::compare(
            &format!("Resident memory a key, {work}; governor"),
            "B",
            target,
            2,
            || measure("ours"),
            || measure("peer"),
        );
    }
}

fn pauses(work: &str, calls: std::ops::Range<u32>, mut call: impl FnMut(u32)) {
    let timed = |index| {
        let started = Instant::now();
        call(index);
        // A request's buffer is timed too, as the allocator may keep it waiting for the store's frees.
        black_box(Vec::<u8>::with_capacity(4096));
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
    println!("{}", in_own_process("machine"));
    for (capacity, hits) in [(1_000_000, 1), (1_000_000, 5), (10_000_000, 1)] {
        println!("{}", in_own_process(&format!("pauses {capacity} {hits}")));
    }
}

fn pauses_of_store(capacity: u32, hits: u32) {
    let clock = FakeClock::new();
    let store = MemoryStore::with_clock(capacity as usize, clock.clone());
    let limiter = Limiter::builder().store(store.clone()).build().unwrap();
    let rule = rule!(name = "pauses", key = "<id>", max = 5, window = "1m");
    let call = |id: u32| {
        clock.advance(Duration::from_micros(1));
        assert!(limiter.check(&rule, id).now_or_never().is_some_and(|decision| decision.is_ok()));
    };
    let work = format!("Filling a store of {capacity}, {hits} to a key: resizes");
    pauses(&work, 0..capacity * hits, |index| call(index % capacity));
    let flood = if hits == 1 { 3_000_000 } else { capacity / 10 };
    pauses("New keys into that full store: evictions", capacity..capacity + flood, call);
    assert_eq!(store.counters(), capacity as usize);
    clock.advance(Duration::from_secs(60));
    wait_until("the store's own sweep", || store.counters() < capacity as usize);
    if hits == 1 {
        pauses("New keys while all of it is swept", 0..capacity * 5 / 2, |index| call(index / 5));
        return assert_eq!(store.counters(), capacity as usize / 2, "the sweep has not finished");
    }
    // These go on until the swept counters' allocations have been freed.
    pauses("One key while all of it is swept", 0..60_000_000, |_| {
        clock.advance(Duration::from_secs(13));
        call(0);
    });
    assert_eq!(store.counters(), 1, "the sweep has not finished");
}
