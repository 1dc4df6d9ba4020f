//! Counters in this process's memory.
//!
//! Each rule has its own sharded table, keyed by a secret 63-bit fingerprint that is also the
//! table's hash. The shards are plain locked `hashbrown` tables, because charging several counters
//! at once and evicting at random both need access that a concurrent map does not give.

mod table;
mod upkeep;

use std::{
    fmt,
    hash::{BuildHasher, Hasher, RandomState},
    sync::{
        Arc, LazyLock,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
};

use parking_lot::RwLock;
use siphasher::sip::SipHasher13;
use smallvec::SmallVec;

use self::table::{Fingerprint, Table};
use super::{Charge, Settlement, State, Store, StoreError, Terms, Verdict, async_trait, charge_all};
use crate::{
    clock::{Clock, FakeClock, Micros},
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
    hasher: SipHasher13,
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
#[derive(Clone, Copy)]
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
        let secret = RandomState::new();
        let inner = Arc::new(Inner {
            clock,
            hasher: SipHasher13::new_with_keys(secret.hash_one(0), secret.hash_one(1)),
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
    pub(crate) fn hash(&self, key: &[u8]) -> u64 {
        self.0.hasher.hash(key)
    }

    pub(crate) fn spot_of(&self, charge: &Charge) -> Spot {
        let mut hasher = self.0.hasher;
        hasher.write_u128(charge.digest);
        hasher.write(charge.prefix.as_bytes());
        Spot { series: charge.series, hash: hasher.finish() }
    }

    #[inline(always)]
    pub(crate) fn charge_one(&self, spot: Spot, terms: &Terms) -> Verdict {
        self.update(
            spot,
            terms,
            #[inline(always)]
            |state, now| state.charge(terms, now, || fastrand::u32(..)),
        )
    }

    pub(crate) fn settle_one(&self, spot: Spot, terms: &Terms, settlement: Settlement) -> Verdict {
        self.update(spot, terms, |state, now| state.settle(terms, settlement, now))
    }

    #[inline(always)]
    fn update(&self, spot: Spot, terms: &Terms, decide: impl FnOnce(&mut State, Micros) -> Verdict) -> Verdict {
        // Being held up between here and the lock looks, from outside, like being held up after it.
        let now = self.0.clock.now();
        let (table, fingerprint) = (self.0.table(spot.series), Fingerprint::new(spot.hash));
        let mut shard = table.shards[table.shard_of(fingerprint)].lock();
        let mut fresh = State::default();
        let mut entry = shard.find_mut(fingerprint);
        let verdict = decide(entry.as_mut().map_or(&mut fresh, |entry| &mut entry.state), now);
        match entry {
            Some(entry) => entry.note(terms, &verdict),
            None if verdict.receipt.is_some() => {
                shard.insert(fingerprint, fresh).note(terms, &verdict);
                self.0.count_new(table);
                drop(shard);
                self.0.make_room(&[spot]);
            }
            None => {}
        }
        verdict
    }

    /// Charges all or nothing, holding the lock of every shard involved.
    pub(crate) fn charge_many(&self, spots: &[Spot], terms: impl Iterator<Item = Terms>) -> SmallVec<[Verdict; 4]> {
        let place = |spot: &Spot| {
            let table = self.0.table(spot.series);
            (table, table.shard_of(Fingerprint::new(spot.hash)))
        };
        let order = |&(table, shard): &(&Table, usize)| (table.series.index, shard);
        let places: SmallVec<[_; 4]> = spots.iter().map(place).collect();
        // One global order, so that two batches cannot each wait for the other.
        let mut sorted = places.clone();
        sorted.sort_unstable_by_key(order);
        sorted.dedup_by_key(|place| order(place));
        let mut locks: SmallVec<[_; 4]> = sorted.iter().map(|(table, shard)| table.shards[*shard].lock()).collect();
        let lock_of = |position: usize| sorted.partition_point(|place| order(place) < order(&places[position]));

        let mut states = SmallVec::<[State; 4]>::new();
        let mut charges = SmallVec::<[(usize, Terms); 4]>::new();
        for ((position, spot), terms) in spots.iter().enumerate().zip(terms) {
            let entry = locks[lock_of(position)].find_mut(Fingerprint::new(spot.hash));
            states.push(entry.map(|entry| std::mem::take(&mut entry.state)).unwrap_or_default());
            charges.push((spots.iter().position(|other| other.is(spot)).unwrap_or(position), terms));
        }
        let verdicts: SmallVec<_> = charge_all(&mut states, &charges, self.0.clock.now(), fastrand::u32(..)).collect();

        let mut has_grown = false;
        for (position, ((index, terms), verdict)) in charges.iter().zip(&verdicts).enumerate() {
            let (shard, fingerprint) = (&mut locks[lock_of(position)], Fingerprint::new(spots[position].hash));
            let state = &mut states[*index];
            match shard.find_mut(fingerprint) {
                Some(entry) => {
                    if *index == position {
                        entry.state = std::mem::take(state);
                    }
                    entry.note(terms, verdict);
                }
                None if verdict.receipt.is_some() => {
                    shard.insert(fingerprint, std::mem::take(state)).note(terms, verdict);
                    self.0.count_new(places[position].0);
                    has_grown = true;
                }
                None => {}
            }
        }
        drop(locks);
        if has_grown {
            self.0.make_room(spots);
        }
        verdicts
    }
}

impl Spot {
    fn is(&self, other: &Self) -> bool {
        self.series.index == other.series.index && Fingerprint::new(self.hash) == Fingerprint::new(other.hash)
    }
}

impl Inner {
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
                self.charge_many(&spots, charges.iter().map(|charge| charge.terms)).into_vec()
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
