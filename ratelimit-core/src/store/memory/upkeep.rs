//! Keeping the memory store bounded: sweeping and eviction.

use std::{
    sync::{Weak, atomic::Ordering::Relaxed},
    time::Duration,
};

use super::{
    Inner, Spot,
    table::{Entry, Fingerprint, Shard, Table},
};
use crate::{algorithm::State, background, observe};

/// How many counters eviction looks at before it settles for one that is refusing.
const SAMPLE: usize = 32;

pub(super) fn start_sweeping(store: Weak<Inner>) {
    background::spawn(async move {
        for second in 1_u64.. {
            tokio::time::sleep(Duration::from_secs(1)).await;
            let Some(store) = store.upgrade() else { return };
            // Near capacity, an expired counter may cost a live one its place.
            if second % 10 == 0 || store.len.load(Relaxed) > store.capacity.load(Relaxed) / 4 * 3 {
                for () in store.sweep_steps() {
                    tokio::task::yield_now().await;
                }
            }
        }
    });
}

impl Inner {
    /// Sweeps one shard for each item taken.
    pub(super) fn sweep_steps(&self) -> impl Iterator<Item = ()> + Send {
        let indexes = self.in_use.read().clone();
        let tables = indexes.into_iter().filter_map(|index| self.tables.get(index));
        tables.filter(|table| table.len.load(Relaxed) > 0).flat_map(move |table| {
            table.shards.iter().filter(|shard| !shard.lock().0.is_empty()).map(move |shard| {
                let mut shard = shard.lock();
                let (now, before) = (self.clock.now(), shard.0.len());
                shard.0.retain(|entry| !table.has_expired(entry, now));
                self.count_removed(table, before - shard.0.len());
                let outgrown = shard.shrink();
                drop((shard, outgrown));
            })
        })
    }

    /// Counts the entry while its shard is locked, so that no removal is counted before it.
    pub(super) fn insert<'s>(&self, shard: &'s mut Shard, spot: Spot, state: State) -> &'s mut Entry {
        self.table(spot.series).len.fetch_add(1, Relaxed);
        self.len.fetch_add(1, Relaxed);
        shard.insert(Fingerprint::new(spot.hash), state)
    }

    fn count_removed(&self, table: &Table, removed: usize) {
        table.len.fetch_sub(removed, Relaxed);
        self.len.fetch_sub(removed, Relaxed);
    }

    /// Evicts for the counters in `spared`, which were just charged. If those could go, a store
    /// full of refusing counters would forget each guess at once.
    #[inline]
    pub(super) fn make_room(&self, spared: &[Spot]) {
        for _ in spared {
            if self.len.load(Relaxed) > self.capacity.load(Relaxed) {
                self.evict(spared);
            }
        }
    }

    fn evict(&self, spared: &[Spot]) {
        let in_use = self.in_use.read();
        let tables = in_use.iter().filter_map(|index| self.tables.get(*index));
        let Some(table) = tables.max_by_key(|table| table.len.load(Relaxed)) else { return };
        drop(in_use);
        let Some((fingerprint, is_live)) = self.pick_victim(table, spared) else { return };
        if table.shards[table.shard_of(fingerprint)].lock().remove(fingerprint) {
            self.count_removed(table, 1);
            if is_live {
                self.evictions.fetch_add(1, Relaxed);
                observe::evicted(table.series, &self.eviction_log);
            }
        }
    }

    /// A random counter, and whether it is still live.
    fn pick_victim(&self, table: &Table, spared: &[Spot]) -> Option<(Fingerprint, bool)> {
        let now = self.clock.now();
        let (mut refusing, mut sampled) = (None, 0);
        // The fuller of two, or under a long flood some shards would drift to empty and others grow.
        let shards = table.shards.len();
        let first = std::cmp::max_by_key(fastrand::usize(..shards), fastrand::usize(..shards), |shard| {
            table.shards[*shard].lock().0.len()
        });
        for shard in round(first, shards) {
            let shard = table.shards[shard].lock();
            let buckets = shard.0.num_buckets();
            let entries =
                round(fastrand::usize(..buckets.max(1)), buckets).filter_map(|bucket| shard.0.get_bucket(bucket));
            for entry in
                entries.filter(|entry| !spared.iter().any(|spot| Fingerprint::new(spot.hash) == entry.fingerprint()))
            {
                let is_live = !table.has_expired(entry, now);
                if !is_live || !entry.is_refusing() {
                    return Some((entry.fingerprint(), is_live));
                }
                refusing.get_or_insert((entry.fingerprint(), true));
                sampled += 1;
                if sampled == SAMPLE {
                    return refusing;
                }
            }
        }
        refusing
    }
}

/// Every index below `len`, from `start` round to just before it.
fn round(start: usize, len: usize) -> impl Iterator<Item = usize> {
    (start..len).chain(0..start)
}
