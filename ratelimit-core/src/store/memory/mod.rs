//! Counters in this process's memory.
//!
//! Each rule has its own sharded table, keyed by a secret 63-bit fingerprint that is also the
//! table's hash. The shards are plain locked `hashbrown` tables, because charging several counters
//! at once and evicting at random both need access that a concurrent map does not give.

mod admit;
mod decide;
mod hasher;
mod table;
mod upkeep;

use std::{
    fmt,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
};

use parking_lot::{Mutex, RwLock};

use self::{
    hasher::KeyHasher,
    table::{Fingerprint, Shard, Table},
};
use super::{Charge, Settlement, Store, StoreError, Verdict, async_trait};
use crate::{
    clock::{Clock, FakeClock},
    engine::Tuning,
    observe::Throttle,
    rule::Series,
    slots::Slots,
};

/// Counters in memory, bounded in number and swept in the background. Clones share them.
#[derive(Clone)]
pub struct MemoryStore(Arc<Inner>);

struct Inner {
    clock: Clock,
    hasher: KeyHasher,
    tables: Slots<Table>,
    /// The indexes of `tables` that are in use.
    in_use: RwLock<Vec<u16>>,
    capacity: AtomicUsize,
    len: AtomicUsize,
    evictions: AtomicU64,
    eviction_log: Throttle,
    /// Kept here so that limiters which share counters, one per worker say, also share overrides.
    tuning: Tuning,
}

/// Where one counter is in a [`MemoryStore`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct Spot {
    pub series: &'static Series,
    pub hash: u64,
}

impl MemoryStore {
    /// How many counters the process-wide store holds unless told otherwise.
    pub const DEFAULT_CAPACITY: usize = 1_000_000;

    /// The default store, of which a process has one.
    pub fn process_wide() -> Self {
        static STORE: LazyLock<MemoryStore> = LazyLock::new(|| MemoryStore::private(MemoryStore::DEFAULT_CAPACITY));
        STORE.clone()
    }

    /// A store of its own for up to `capacity` counters.
    ///
    /// Make it outside the `HttpServer::new` closure: one store per worker multiplies every limit.
    pub fn private(capacity: usize) -> Self {
        Self::new(capacity, Clock::monotonic().clone())
    }

    /// A private store that tells time by `clock`.
    pub fn with_clock(capacity: usize, clock: FakeClock) -> Self {
        Self::new(capacity, Clock::Fake(clock))
    }

    fn new(capacity: usize, clock: Clock) -> Self {
        let inner = Arc::new(Inner {
            clock,
            hasher: KeyHasher::new(),
            tables: Slots::new(),
            in_use: RwLock::default(),
            capacity: capacity.into(),
            len: 0.into(),
            evictions: 0.into(),
            eviction_log: Throttle::new(),
            tuning: Tuning::new(),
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

    pub(crate) fn capacity(&self) -> &AtomicUsize {
        &self.0.capacity
    }

    #[inline]
    pub(crate) fn tuning(&self) -> &Tuning {
        &self.0.tuning
    }

    #[inline(always)]
    pub(crate) fn hasher(&self) -> &KeyHasher {
        &self.0.hasher
    }

    pub(crate) fn spot_of(&self, charge: &Charge) -> Spot {
        Spot { series: charge.series, hash: self.0.hasher.hash_charge(charge) }
    }
}

impl Inner {
    #[inline(always)]
    fn shard(&self, spot: Spot) -> &Mutex<Shard> {
        let table = self.table(spot.series);
        &table.shards[table.shard_of(Fingerprint::new(spot.hash))]
    }

    #[inline(always)]
    fn table(&self, series: &'static Series) -> &Table {
        self.tables.get(series.index).unwrap_or_else(|| {
            self.tables.get_or_init(series.index, || {
                self.in_use.write().push(series.index);
                Table::new(series, self.capacity.load(Relaxed))
            })
        })
    }
}

#[async_trait]
impl Store for MemoryStore {
    async fn charge(&self, charges: &[Charge]) -> Result<Vec<Verdict>, StoreError> {
        Ok(match charges {
            [charge] => vec![self.charge_one(self.spot_of(charge), &charge.terms)],
            _ => {
                let spots: Vec<_> = charges.iter().map(|charge| self.spot_of(charge)).collect();
                self.charge_many(&spots, charges.iter().map(|charge| &charge.terms)).into_vec()
            }
        })
    }

    async fn settle(&self, charge: &Charge, settlement: Settlement) -> Result<Verdict, StoreError> {
        Ok(self.settle_one(self.spot_of(charge), &charge.terms, settlement))
    }

    fn as_memory(&self) -> Option<&MemoryStore> {
        Some(self)
    }
}

impl fmt::Debug for MemoryStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryStore").field("counters", &self.0.len).field("capacity", &self.0.capacity).finish()
    }
}
