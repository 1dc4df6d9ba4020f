//! The queues before a shared store. `docs/limits.md` states their bounds.
//!
//! A call needs a place in the line of each of its counters, and then one in the store. A counter's
//! line has about as many places as its allowance could admit, so a flood waits here, in nobody
//! else's way, until the first refusal comes back and answers all of it.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use dashmap::DashMap;
use smallvec::SmallVec;
use tokio::sync::Semaphore;

use super::super::claim::Claim;

const PLACES_IN_STORE: usize = 2048;

/// The fewest is more than the failures that open the breaker, so that an outage empties a line at once.
const FEWEST_PLACES_FOR_COUNTER: u64 = 8;
const MOST_PLACES_FOR_COUNTER: u64 = 512;

const MOST_WAITING_FOR_COUNTER: usize = 8192;
const MOST_WAITING: usize = 32_768;

struct Line {
    places: u64,
    free: Semaphore,
}

pub(super) struct Turns {
    /// Only counters with a call in progress have a line.
    lines: DashMap<u128, Arc<Line>>,
    store: Semaphore,
    waiting: AtomicUsize,
}

/// One call's places, or as many of them as it has so far. Dropping it frees them.
pub(super) struct Turn {
    turns: Arc<Turns>,
    /// The shortest first. Every call takes its places in that order, so no two wait for each other.
    lines: SmallVec<[(u128, Arc<Line>); 2]>,
    taken: usize,
    is_waiting: bool,
}

impl Turns {
    pub(super) fn new() -> Arc<Self> {
        Arc::new(Self { lines: DashMap::new(), store: Semaphore::new(PLACES_IN_STORE), waiting: 0.into() })
    }

    /// Joins the lines of these claims, and takes the places that are free now.
    pub(super) fn join(self: &Arc<Self>, claims: &[Claim]) -> Turn {
        let join = |Claim { digest, terms, .. }: &Claim| {
            let places = (terms.capacity / terms.cost.max(1)).clamp(FEWEST_PLACES_FOR_COUNTER, MOST_PLACES_FOR_COUNTER);
            let line = || Arc::new(Line { places, free: Semaphore::new(places as usize) });
            (*digest, self.lines.entry(*digest).or_insert_with(line).clone())
        };
        let mut turn =
            Turn { turns: self.clone(), lines: claims.iter().map(join).collect(), taken: 0, is_waiting: false };
        turn.lines.sort_unstable_by_key(|(digest, line)| (line.places, *digest));
        turn.lines.dedup_by_key(|(digest, _)| *digest);
        while turn.queue(turn.taken).is_some_and(|queue| queue.try_acquire().map(|place| place.forget()).is_ok()) {
            turn.taken += 1;
        }
        turn
    }
}

impl Turn {
    /// Whether the call has all its places.
    pub(super) fn has_come(&self) -> bool {
        self.taken > self.lines.len()
    }

    /// Counts the call among those that wait, and returns whether there is room for it.
    pub(super) fn start_waiting(&mut self) -> bool {
        self.is_waiting = true;
        self.turns.waiting.fetch_add(1, Relaxed) < MOST_WAITING
            && self.lines.iter().all(|(_, line)| Arc::strong_count(line) <= MOST_WAITING_FOR_COUNTER)
    }

    /// Waits for the next place.
    pub(super) async fn advance(&mut self) {
        if let Some(queue) = self.queue(self.taken) {
            // No semaphore here is ever closed.
            drop(queue.acquire().await.map(|place| place.forget()));
            self.taken += 1;
        }
    }

    /// Frees the call's place in the store, and those in the lines of other counters than these.
    pub(super) fn keep_only(&mut self, is_kept: impl Fn(u128) -> bool) {
        let (kept, freed) = self.lines.drain(..).partition::<SmallVec<_>, _>(|(digest, _)| is_kept(*digest));
        let taken = self.taken - kept.len();
        (self.taken, self.lines) = (kept.len(), kept);
        drop(Self { turns: self.turns.clone(), lines: freed, taken, is_waiting: false });
    }

    fn queue(&self, position: usize) -> Option<&Semaphore> {
        let store = (position == self.lines.len()).then_some(&self.turns.store);
        self.lines.get(position).map(|(_, line)| &line.free).or(store)
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        (0..self.taken).filter_map(|position| self.queue(position)).for_each(|queue| queue.add_permits(1));
        if self.is_waiting {
            self.turns.waiting.fetch_sub(1, Relaxed);
        }
        for (digest, line) in self.lines.drain(..) {
            drop(line);
            self.turns.lines.remove_if(&digest, |_, line| Arc::strong_count(line) == 1);
        }
    }
}
