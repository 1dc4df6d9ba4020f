//! Counters in this process's memory.
//!
//! Each rule has its own sharded table, keyed by a secret 63-bit fingerprint that is also the
//! table's hash. The shards are plain locked `hashbrown` tables, because charging several counters
//! at once and evicting at random both need access that a concurrent map does not give.

mod copies;
mod decide;
mod table;
mod upkeep;

use std::{
    collections::BTreeMap,
    fmt,
    hash::{BuildHasher, Hasher, RandomState},
    sync::{
        Arc,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
};

pub(crate) use decide::MemoryCharge;
use foldhash::quality::FixedState;
use parking_lot::{Mutex, RwLock};
use siphasher::sip::SipHasher13;

use self::table::{Fingerprint, Shard, Table};
use super::{Charge, DEFAULT_PREFIX, Settlement, Store, StoreError, Terms, Verdict, async_trait};
use crate::{
    activity::Tracker,
    clock::{Clock, FakeClock, Micros},
    controls::Controls,
    lines::{LineId, Lines},
    observe::Throttle,
    rule::CounterSet,
    slots::Slots,
};

/// Counters in memory, bounded in number and swept in the background. Clones share them.
#[derive(Clone)]
pub struct MemoryStore(Arc<Inner>);

struct Inner {
    clock: Clock,
    /// The keys of [`MemoryStore::hash`].
    secret: (u64, u64),
    digest_hasher: FixedState,
    tables: Slots<Table>,
    /// The indexes of `tables` that are in use.
    in_use: RwLock<Vec<u16>>,
    capacity: usize,
    len: AtomicUsize,
    evictions: AtomicU64,
    eviction_log: Throttle,
    /// Here, so that limiters which share counters also share the order of those who wait for them.
    lines: Lines,
    /// Here for the same reason, unless the counters are in a shared store.
    controls: Arc<Controls>,
    tracker: Arc<Tracker>,
}

/// Where one counter is in a [`MemoryStore`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct CounterId {
    pub set: &'static CounterSet,
    pub hash: u64,
}

impl CounterId {
    #[inline]
    pub(crate) fn line(self) -> LineId {
        (self.set.index, self.hash)
    }
}

impl MemoryStore {
    /// How many counters the process-wide store holds unless told otherwise.
    pub const DEFAULT_CAPACITY: usize = 1_000_000;

    /// The default store, of which a process has one.
    pub fn process_wide() -> Self {
        Self::process_wide_with(Self::DEFAULT_CAPACITY, DEFAULT_PREFIX)
    }

    /// The process's one store of this capacity and key prefix, so that limiters built alike share counters.
    pub(crate) fn process_wide_with(capacity: usize, prefix: &str) -> Self {
        static STORES: Mutex<BTreeMap<(usize, String), MemoryStore>> = Mutex::new(BTreeMap::new());
        STORES.lock().entry((capacity, prefix.to_owned())).or_insert_with(|| Self::private(capacity)).clone()
    }

    /// A store of its own for up to `capacity` counters.
    ///
    /// Make it outside the `HttpServer::new` closure: one store per worker multiplies every limit.
    pub fn private(capacity: usize) -> Self {
        Self::new(capacity, Clock::monotonic())
    }

    /// A private store that tells time by `clock`.
    pub fn with_clock(capacity: usize, clock: FakeClock) -> Self {
        Self::new(capacity, Clock::Fake(clock))
    }

    fn new(capacity: usize, clock: Clock) -> Self {
        let secret = RandomState::new();
        let inner = Arc::new(Inner {
            controls: Arc::new(Controls::new(clock.clone())),
            tracker: Arc::new(Tracker::new(clock.clone())),
            clock,
            secret: (secret.hash_one(0), secret.hash_one(1)),
            digest_hasher: FixedState::with_seed(secret.hash_one(2)),
            tables: Slots::new(),
            in_use: RwLock::default(),
            capacity,
            len: 0.into(),
            evictions: 0.into(),
            eviction_log: Throttle::default(),
            lines: Lines::default(),
        });
        upkeep::start_sweeping(Arc::downgrade(&inner));
        Self(inner)
    }

    /// How many counters are held, expired ones that await a sweep included.
    pub fn counters(&self) -> usize {
        self.0.len.load(Relaxed)
    }

    /// How many live counters have been evicted for lack of room.
    pub fn evictions(&self) -> u64 {
        self.0.evictions.load(Relaxed)
    }

    /// Drops expired counters now. The store also does this by itself.
    pub fn sweep(&self) {
        self.0.sweep_steps().for_each(drop);
    }

    /// How many counters it holds before it evicts.
    pub fn capacity(&self) -> usize {
        self.0.capacity
    }

    pub(crate) fn clock(&self) -> &Clock {
        &self.0.clock
    }

    pub(crate) fn lines(&self) -> &Lines {
        &self.0.lines
    }

    pub(crate) fn controls_and_tracker(&self) -> (Arc<Controls>, Arc<Tracker>) {
        (self.0.controls.clone(), self.0.tracker.clone())
    }

    /// Keeps the set's counters for a window that an override has given some of them.
    pub(crate) fn keep_for(&self, set: &'static CounterSet, window: Micros) {
        let longest = &self.0.table(set).longest_window;
        if longest.load(Relaxed) < window {
            longest.fetch_max(window, Relaxed);
        }
    }

    /// The keyed hash that stands for a key. No client can craft a collision without its secret.
    #[inline]
    pub(crate) fn hash(&self, key: &[u8]) -> u64 {
        let mut hasher = SipHasher13::new_with_keys(self.0.secret.0, self.0.secret.1);
        match *key {
            // An IPv4 address. The same bytes as two integers spare the hasher its loops.
            [a, b, c, d, kind] => {
                hasher.write_u32(u32::from_ne_bytes([a, b, c, d]));
                hasher.write_u8(kind);
                hasher.finish()
            }
            _ => hasher.hash(key),
        }
    }

    /// The counter that stands in for one of a shared store's. No client can shape a digest, so a quick
    /// hash with a secret seed serves.
    #[inline]
    pub(crate) fn counter_of(&self, set: &'static CounterSet, prefix: &str, digest: u128) -> CounterId {
        CounterId { set, hash: self.0.digest_hasher.hash_one((digest, prefix)) }
    }
}

impl Inner {
    #[inline]
    fn shard(&self, counter: CounterId) -> &Mutex<Shard> {
        let table = self.table(counter.set);
        &table.shards[table.shard_of(Fingerprint::new(counter.hash))]
    }

    #[inline]
    fn table(&self, set: &'static CounterSet) -> &Table {
        self.tables.get_or_init(set.index, || {
            self.in_use.write().push(set.index);
            Table::new(set, self.capacity)
        })
    }
}

#[async_trait]
impl Store for MemoryStore {
    async fn charge(&self, charges: &[Charge]) -> Result<Vec<Verdict>, StoreError> {
        charges.iter().for_each(|charge| self.keep_for(charge.set, charge.terms.window));
        let unanswered = |it: &Charge| (self.counter_of(it.set, it.prefix, it.digest), it.terms, Verdict::default());
        let mut charges: Vec<_> = charges.iter().map(unanswered).collect();
        self.charge_all(&mut charges);
        Ok(charges.into_iter().map(|(.., verdict)| verdict).collect())
    }

    async fn settle(&self, charge: &Charge, settlement: Settlement) -> Result<Verdict, StoreError> {
        Ok(self.settle_one(self.counter_of(charge.set, charge.prefix, charge.digest), &charge.terms, settlement))
    }

    fn as_memory(&self) -> Option<&MemoryStore> {
        Some(self)
    }
}

impl MemoryCharge for (CounterId, Terms, Verdict) {
    fn parts(&mut self) -> (&CounterId, &Terms, &mut Verdict) {
        (&self.0, &self.1, &mut self.2)
    }
}

impl fmt::Debug for MemoryStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryStore").field("counters", &self.0.len).field("capacity", &self.0.capacity).finish()
    }
}
