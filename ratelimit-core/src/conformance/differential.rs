//! One random history, played on the memory store and on another.

use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;

use super::{ALGORITHMS, fresh_charge};
use crate::{
    Algorithm, FakeClock, Store,
    clock::{Micros, SECOND},
    grammar::MAX_AMOUNT,
    store::{Charge, MemoryStore, Receipt, Settlement, Terms, Verdict},
};

const WINDOWS: [Micros; 5] = [1000, 7013, SECOND, 3600 * SECOND + 1, 30 * 86_400 * SECOND];
const MAXES: [u64; 10] = [1, 2, 5, 32, 33, 100, 999_983, u32::MAX as u64, 10_000_000_019, MAX_AMOUNT];

/// Plays `steps` seeded random charges, batches, settlements and pauses, and compares each verdict.
///
/// # Panics
///
/// On the first verdict that differs from the memory store's, or store error.
pub async fn agrees_with_memory(store: &dyn Store, clock: &FakeClock, seed: u64, steps: usize) {
    play(store, clock, seed, steps, 3, 1).await;
}

/// The same without batches, for a store that charges and undoes them. An undone hit may leave a
/// `sliding` cell to expire slightly later.
pub async fn agrees_with_memory_one_counter_at_a_time(store: &dyn Store, clock: &FakeClock, seed: u64, steps: usize) {
    play(store, clock, seed, steps, 1, 1).await;
}

/// The same with several calls in flight, for a store that decides them in the order of their start.
pub async fn agrees_with_memory_in_bursts(store: &dyn Store, clock: &FakeClock, seed: u64, steps: usize) {
    play(store, clock, seed, steps, 3, 8).await;
}

async fn play(store: &dyn Store, clock: &FakeClock, seed: u64, steps: usize, largest_batch: usize, in_flight: usize) {
    let (memory, mut rng) = (MemoryStore::with_clock(1000, clock.clone()), Rng::with_seed(seed));
    let window = pick(&mut rng, &WINDOWS);
    let mut counters = ALGORITHMS.map(|algorithm| fresh_charge(Terms::new(algorithm, 1, window)));
    for counter in &mut counters {
        counter.terms.spelling = (rng.u8(..3) == 0).into();
        vary_rule(&mut counter.terms, &mut rng);
    }
    let grants_leases = grants_leases(store).await;
    let mut open: Vec<(Charge, [Receipt; 2])> = Vec::new();
    let (mut last_wait, has_periods) = (0, rng.bool());
    counters[2].terms.ends_at = has_periods.into();
    for step in 0..steps {
        let compare = |actual: Verdict, expected: Verdict, what: &dyn std::fmt::Debug| {
            // Generations are each store's own.
            let shown =
                |verdict: Verdict| (Verdict { receipt: None, ..verdict }, verdict.receipt.map(|receipt| receipt.at));
            assert_eq!(shown(actual), shown(expected), "seed {seed}, step {step}: {what:?}");
        };
        match rng.u8(..20) {
            0..5 => {
                let pauses = [
                    1,
                    rng.u64(..window / 16),
                    rng.u64(..window / 16),
                    rng.u64(..window),
                    window,
                    last_wait,
                    last_wait.saturating_sub(1),
                ];
                clock.advance(Duration::from_micros(pick(&mut rng, &pauses).min(3 * window)));
            }
            5 if rng.u8(..4) == 0 => vary_rule(&mut counters[rng.usize(..4)].terms, &mut rng),
            6..10 if !open.is_empty() => {
                let (mut charge, receipts) = open.remove(open.len() - 1 - rng.usize(..open.len().min(6)));
                let clears = charge.terms.spelling > 0;
                charge.terms.spelling = u16::from(clears) * pick(&mut rng, &[1, 1, 1, 1023]);
                let settlement: fn(_) -> _ = match rng.u8(..11) {
                    0 => |_| Settlement::Clear,
                    1 => |_| Settlement::Renew,
                    2 | 3 if clears => Settlement::Forgive,
                    2..5 => Settlement::Refund,
                    5 => Settlement::Add,
                    6 => Settlement::Move,
                    7 => |_| Settlement::Read,
                    _ => Settlement::Keep,
                };
                if matches!(settlement(receipts[0]), Settlement::Add(_)) {
                    charge.terms.cost = rng.u64(1..=MAX_AMOUNT.min(2 * charge.terms.capacity));
                }
                let actual =
                    store.settle(&charge, settlement(receipts[0])).await.expect("the store failed a settlement");
                let expected = memory.settle(&charge, settlement(receipts[1])).await.expect("memory never fails");
                compare(actual, expected, &(settlement(receipts[0]), charge.terms));
                if matches!(settlement(receipts[0]), Settlement::Add(_) | Settlement::Move(_)) {
                    open.extend(actual.receipt.zip(expected.receipt).map(|receipts| (charge, receipts.into())));
                }
            }
            _ => {
                if has_periods && rng.u8(..4) == 0 {
                    counters[2].terms.ends_at = clock.now() - window / 4 + rng.u64(..window);
                }
                let batch = |rng: &mut Rng| -> Vec<Charge> {
                    (0..rng.usize(1..=largest_batch))
                        .map(|_| vary_hit(counters[rng.usize(..4)].clone(), grants_leases, rng))
                        .collect()
                };
                let batches: Vec<_> = (0..rng.usize(1..=in_flight)).map(|_| batch(&mut rng)).collect();
                let answers = join_all(batches.iter().map(|batch| store.charge(batch))).await;
                for (batch, actual) in batches.iter().zip(answers) {
                    let actual = actual.expect("the store failed a charge");
                    let expected = memory.charge(batch).await.expect("memory never fails");
                    assert_eq!(actual.len(), batch.len(), "each charge has a verdict");
                    for ((charge, actual), expected) in batch.iter().zip(actual).zip(expected) {
                        compare(actual, expected, &(charge.terms, batch.len()));
                        open.extend(
                            actual.receipt.zip(expected.receipt).map(|receipts| (charge.clone(), receipts.into())),
                        );
                        last_wait = expected.wait.max(expected.reset);
                    }
                }
            }
        }
    }
}

fn vary_rule(terms: &mut Terms, rng: &mut Rng) {
    terms.max = pick(rng, &MAXES);
    terms.capacity = if terms.algorithm == Algorithm::Bucket && rng.bool() { pick(rng, &MAXES) } else { terms.max };
    terms.block = pick(rng, &[0, 0, terms.window / 3, terms.window * 2]);
    terms.blocks_on_keep = terms.block > 0 && rng.bool();
    terms.hold = pick(rng, &[0, 0, 15 * SECOND, 15 * SECOND + terms.window * 2]).max(terms.spelling.into());
}

/// A store with algorithms of its own need not.
async fn grants_leases(store: &dyn Store) -> bool {
    let lease = fresh_charge(Terms { lease_ms: 250, ..Terms::new(Algorithm::Fixed, 100, 60 * SECOND) });
    store.charge(&[lease]).await.expect("the store failed a charge").iter().any(|verdict| verdict.lease > 0)
}

fn vary_hit(mut charge: Charge, grants_leases: bool, rng: &mut Rng) -> Charge {
    let capacity = charge.terms.capacity;
    let costs = [0, 1, 1, 1, 1, rng.u64(1..=capacity.div_ceil(8)), rng.u64(1..=capacity)];
    charge.terms.cost = pick(rng, &costs);
    charge.terms.shadow = rng.u8(..10) == 0;
    let may_be_lease = grants_leases && !charge.terms.blocks_on_keep && charge.terms.hold == 0;
    charge.terms.lease_ms = if may_be_lease { pick(rng, &[0, 0, 0, 3, 250]) } else { 0 };
    charge
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}
