//! The counters of one rule.

use std::{
    cell::RefCell,
    sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed},
};

use hashbrown::HashTable;
use parking_lot::Mutex;

use crate::{
    algorithm::{Held, State, Terms, Verdict, Workspace},
    clock::Micros,
    rule::CounterSet,
};

/// A shard of a full store stays under the 3,584 entries that 4,096 buckets hold. That wastes
/// little memory, and keeps a resize of one shard far below a millisecond.
const ENTRIES_PER_SHARD: usize = 3200;

/// A keyed hash of a counter's key, less the one bit that [`Entry`] uses as a flag.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Fingerprint(u64);

/// `hashbrown` reads a hash's lowest bits and its top seven, and shards are picked by the 32 below
/// those. Nothing reads this one.
const REFUSING: u64 = 1 << 24;

impl Fingerprint {
    #[inline]
    pub(super) fn new(hash: u64) -> Self {
        Self(hash & !REFUSING)
    }
}

pub(super) struct Entry {
    tagged: u64,
    pub held: Held,
}

thread_local!(static WORKSPACE: RefCell<Workspace> = RefCell::default());

/// A permit may be dropped while its thread ends, when the thread's own workspace is gone.
fn with_workspace<R>(mut work: impl FnMut(&mut Workspace) -> R) -> R {
    WORKSPACE.try_with(|own| work(&mut own.borrow_mut())).unwrap_or_else(|_| work(&mut Workspace::default()))
}

impl Entry {
    #[inline]
    pub(super) fn fingerprint(&self) -> Fingerprint {
        Fingerprint::new(self.tagged)
    }

    /// Whether the counter had no room for another hit when it was last charged.
    pub(super) fn is_refusing(&self) -> bool {
        self.tagged & REFUSING != 0
    }

    /// The state, if it is whole and a hit would leave room to spare, so that `State::admit` applies.
    #[inline]
    pub(super) fn with_room_to_spare(&mut self, terms: &Terms, now: Micros) -> Option<&mut State> {
        let Held::Whole(state) = &mut self.held else { return None };
        (!terms.are_packed() && state.has_room_to_spare(terms, now)).then(|| {
            self.tagged &= !REFUSING;
            state
        })
    }

    /// Takes the state out, to be [`put`](Self::put) back.
    pub(super) fn take(&mut self) -> State {
        with_workspace(|workspace| self.held.take(workspace))
    }

    pub(super) fn put(&mut self, mut state: State, terms: &Terms) {
        with_workspace(|workspace| self.held.put(std::mem::take(&mut state), terms, workspace));
    }

    /// Keeps the flag that spares a refusing counter from eviction.
    pub(super) fn note(&mut self, terms: &Terms, verdict: &Verdict) {
        if terms.cost > 0 {
            self.tagged = self.fingerprint().0 | if verdict.wait > 0 { REFUSING } else { 0 };
        }
    }
}

#[derive(Default)]
pub(super) struct Shard(pub HashTable<Entry>);

impl Shard {
    #[inline]
    pub(super) fn find_mut(&mut self, fingerprint: Fingerprint) -> Option<&mut Entry> {
        // Most entries are in or beside the bucket that their hash names. Touching it now fetches it
        // together with the control bytes, and not after them.
        let home = fingerprint.0 as usize & self.0.num_buckets().wrapping_sub(1);
        std::hint::black_box(self.0.get_bucket(home).map_or(0, |entry| entry.tagged));
        self.0.find_mut(fingerprint.0, |entry| entry.fingerprint() == fingerprint)
    }

    pub(super) fn insert(&mut self, fingerprint: Fingerprint) -> &mut Entry {
        // When evictions have left only tombstones free, `hashbrown` would double the table.
        if self.0.len() == self.0.capacity() && self.0.len() < self.0.num_buckets() / 32 * 27 {
            self.rebuild(self.0.len() + self.0.len() / 32 + 1);
        }
        let entry = Entry { tagged: fingerprint.0, held: Held::Whole(State::default()) };
        self.0.insert_unique(fingerprint.0, entry, |entry| entry.fingerprint().0).into_mut()
    }

    pub(super) fn remove(&mut self, fingerprint: Fingerprint) -> bool {
        self.0.find_entry(fingerprint.0, |entry| entry.fingerprint() == fingerprint).map(|entry| entry.remove()).is_ok()
    }

    /// Gives memory back after a flood has expired. The old table is returned, to be freed later.
    pub(super) fn shrink(&mut self) -> Option<Self> {
        (self.0.len() < self.0.num_buckets() / 8).then(|| self.rebuild(self.0.len() * 2))
    }

    fn rebuild(&mut self, capacity: usize) -> Self {
        let mut old = std::mem::replace(self, Self(HashTable::with_capacity(capacity)));
        for entry in old.0.drain() {
            self.0.insert_unique(entry.fingerprint().0, entry, |entry| entry.fingerprint().0);
        }
        old
    }
}

pub(super) struct Table {
    pub set: &'static CounterSet,
    pub shards: Box<[Mutex<Shard>]>,
    pub len: AtomicUsize,
    /// The set's window, or the longest that an override has given any of its counters.
    pub longest_window: AtomicU64,
    /// Whether it holds copies of a shared store's counters.
    pub holds_copies: AtomicBool,
}

impl Table {
    pub(super) fn new(set: &'static CounterSet, capacity: usize) -> Self {
        let shards = capacity.div_ceil(ENTRIES_PER_SHARD).clamp(32, 1 << 16);
        Self {
            set,
            shards: (0..shards).map(|_| Mutex::default()).collect(),
            len: 0.into(),
            longest_window: set.window.into(),
            holds_copies: false.into(),
        }
    }

    #[inline]
    pub(super) fn shard_of(&self, fingerprint: Fingerprint) -> usize {
        ((u64::from((fingerprint.0 >> 25) as u32) * self.shards.len() as u64) >> 32) as usize
    }

    pub(super) fn has_expired(&self, entry: &Entry, now: Micros) -> bool {
        entry.held.has_expired(self.set.algorithm, self.longest_window.load(Relaxed), now)
    }
}
