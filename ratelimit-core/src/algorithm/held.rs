//! A counter as the memory store holds it.
//!
//! Under a small limit, as a login has, each hit is an entry of its own. Up to five of those are packed
//! in a third of the room that a [`State`] takes for them, and are unpacked for each step.

use super::{State, Terms, hits::CELLS, older::Hit, state::Extra};
use crate::{clock::Micros, grammar::Algorithm};

/// As many as the allocator's third smallest block holds.
const MOST_PACKED: usize = 5;

/// A packed entry has its weight in these low bits, and its time above them.
const WEIGHT_BITS: u32 = 11;

pub(crate) enum Held {
    Whole(State),
    /// The newest entry comes first, and zeros fill up.
    Packed {
        generation: u32,
        entries: Box<[u64; MOST_PACKED]>,
    },
}

const _: () = assert!(size_of::<Held>() == size_of::<State>());

/// The allocations of the last counter that was unpacked or packed, so that the next needs none.
#[derive(Default)]
pub(crate) struct Workspace {
    extra: Option<Box<Extra>>,
    entries: Option<Box<[u64; MOST_PACKED]>>,
}

fn pack(Hit { at, count }: Hit) -> Option<u64> {
    (count > 0 && count >> WEIGHT_BITS == 0 && at >> (64 - WEIGHT_BITS) == 0).then_some(at << WEIGHT_BITS | count)
}

fn unpack(entry: u64) -> Hit {
    Hit { at: entry >> WEIGHT_BITS, count: entry % (1 << WEIGHT_BITS) }
}

impl Terms {
    /// Whether counters under these terms are worth packing. Those of larger limits are often busy.
    #[inline]
    pub(crate) fn are_packed(&self) -> bool {
        self.max <= CELLS && self.algorithm != Algorithm::Bucket
    }
}

impl Held {
    /// Takes the state out, to be [`put`](Self::put) back.
    pub(crate) fn take(&mut self, workspace: &mut Workspace) -> State {
        let (generation, entries) = match std::mem::replace(self, Self::Whole(State::default())) {
            Self::Whole(state) => return state,
            Self::Packed { generation, entries } => (generation, entries),
        };
        let (mut state, newest) = (State::default(), unpack(entries[0]));
        (state.at, state.generation, state.extra) = (newest.at, generation, workspace.extra.take());
        state.set_count(newest.count);
        let older = &mut state.extra().older;
        entries[1..].iter().rev().filter(|entry| **entry > 0).for_each(|entry| older.push(unpack(*entry)));
        workspace.entries = Some(entries);
        state
    }

    /// Holds the state in its smallest form.
    pub(crate) fn put(&mut self, mut state: State, terms: &Terms, workspace: &mut Workspace) {
        let is_plain = |extra: &Extra| !extra.is_held() && extra.rate == 0 && extra.older.credit() == 0;
        let mut packed = [0; MOST_PACKED];
        let is_packed = terms.are_packed()
            && state.extra.as_deref().filter(|extra| is_plain(extra)).is_some_and(|extra| {
                let (newest, older) = (Hit { at: state.at, count: state.count() }, extra.older.hits());
                let hits = [newest].into_iter().chain(older.iter().rev().copied());
                older.len() < MOST_PACKED
                    && packed.iter_mut().zip(hits).all(|(place, hit)| pack(hit).map(|it| *place = it).is_some())
            });
        if let Some(mut extra) = state.extra.take_if(|_| is_packed) {
            extra.older.clear();
            workspace.extra = Some(extra);
        }
        *self = if packed[1] > 0 && is_packed {
            let mut entries = workspace.entries.take().unwrap_or_default();
            *entries = packed;
            Self::Packed { generation: state.generation, entries }
        } else {
            Self::Whole(state)
        };
    }

    /// Whether the counter equals an empty one, in a store whose awaited hits never lapse.
    #[inline]
    pub(crate) fn has_expired(&self, algorithm: Algorithm, window: Micros, now: Micros) -> bool {
        match self {
            Self::Whole(state) => state.has_expired(algorithm, window, now),
            Self::Packed { entries, .. } => unpack(entries[0]).at + window <= now,
        }
    }

    /// Whether dropping it frees memory.
    pub(crate) fn is_allocated(&self) -> bool {
        !matches!(self, Self::Whole(State { extra: None, .. }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::algorithm::Settlement;

    #[test]
    fn a_counter_that_is_packed_between_steps_equals_one_that_is_not() {
        let (mut workspace, mut times_packed) = (Workspace::default(), 0);
        for seed in 0..300 {
            let (mut rng, mut now) = (fastrand::Rng::with_seed(seed), 1 << 51);
            let algorithm = [Algorithm::Sliding, Algorithm::Log, Algorithm::Fixed, Algorithm::Bucket][rng.usize(..4)];
            let (capacity, hold, block) = ([3, 7, 9000][rng.usize(..3)], rng.u64(..2) << 30, rng.u64(..2) * 500);
            let (mut held, mut whole, mut receipts) = (Held::Whole(State::default()), State::default(), Vec::new());
            for step in 0..200 {
                now += [0, 1, 100, 1000][rng.usize(..4)];
                let terms =
                    Terms { cost: rng.u64(1..=capacity / 3), capacity, hold, block, ..Terms::new(algorithm, 7, 2000) };
                let settlement = [Settlement::Refund, Settlement::Keep][rng.usize(..2)];
                let settled = receipts.pop_if(|_| rng.bool());
                let mut unpacked = held.take(&mut workspace);
                let [actual, expected] = [&mut unpacked, &mut whole].map(|state| match settled {
                    Some((terms, receipt)) => state.settle(&terms, settlement(receipt), now),
                    None => state.charge(&terms, now, || step),
                });
                assert_eq!((actual, unpacked.to_bytes()), (expected, whole.to_bytes()), "seed {seed}, step {step}");
                receipts.extend(expected.receipt.filter(|_| settled.is_none()).map(|receipt| (terms, receipt)));
                held.put(unpacked, &terms, &mut workspace);
                times_packed += u32::from(matches!(held, Held::Packed { .. }));
                let later = now + rng.u64(..2500);
                assert_eq!(held.has_expired(algorithm, 2000, later), whole.has_expired(algorithm, 2000, later));
            }
        }
        assert!(times_packed > 5000, "{times_packed}");
    }
}
