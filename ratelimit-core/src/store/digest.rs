//! The digests that name counters in shared stores.

use std::cell::RefCell;

use sha2::{Digest, Sha256};

use super::MemoryStore;
use crate::rule::{CounterSet, Period};

/// The digests that each thread remembers, in 96 kB.
const RECENT: usize = 4096;

/// A counter's identity in shared stores. Every instance and every release must agree on it.
pub(crate) fn digest(set: &CounterSet, key: &[u8]) -> u128 {
    let mut hasher = Sha256::new();
    let kind = match set.period {
        Period::Rolling => &set.algorithm.as_str().as_bytes()[..1],
        Period::InProgress => b"c",
        Period::Calendar(..) => b"p",
        Period::Supplied => b"r",
    };
    let name_length = (set.name.len() as u16).to_le_bytes();
    for part in [&name_length, set.name.as_bytes(), kind, &set.window.to_le_bytes(), key] {
        hasher.update(part);
    }
    u128::from_be_bytes(hasher.finalize().as_chunks().0[0])
}

/// The same as [`digest`], which takes as long as all the rest of an admission from a lease. A recent
/// key's is found by its secret hash, as its counter would be in `memory`.
#[inline]
pub(crate) fn recent_digest(memory: &MemoryStore, set: &CounterSet, key: &[u8]) -> u128 {
    thread_local!(static DIGESTS: RefCell<Vec<(u64, [u8; 16])>> = RefCell::new(vec![(0, [0; 16]); RECENT]));
    let hash = memory.hash(key) ^ u64::from(set.index);
    let recall = |digests: &RefCell<Vec<_>>| {
        let place: &mut (u64, _) = &mut digests.borrow_mut()[hash as usize % RECENT];
        if place.0 != hash {
            *place = (hash, digest(set, key).to_ne_bytes());
        }
        u128::from_ne_bytes(place.1)
    };
    DIGESTS.try_with(recall).unwrap_or_else(|_| digest(set, key))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Rule;

    #[test]
    fn a_remembered_digest_is_the_computed_one() {
        let (stores, mut rng) = ([(); 2].map(|()| MemoryStore::private(1)), fastrand::Rng::with_seed(1));
        let sets = ["digest-a", "digest-b"].map(|it| Rule::builder(it).max(1).window("1s").build().unwrap().set);
        for _ in 0..30_000 {
            let (memory, set, key) = (&stores[rng.usize(..2)], sets[rng.usize(..2)], rng.u32(..3000).to_string());
            assert_eq!(recent_digest(memory, set, key.as_bytes()), digest(set, key.as_bytes()));
        }
    }
}
