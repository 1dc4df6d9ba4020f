//! Keeping the memory store bounded: sweeping and eviction.

use std::{
    sync::{Weak, atomic::Ordering::Relaxed},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until};

use super::{
    CounterId, Inner,
    table::{Entry, Fingerprint, Shard, Table},
};
use crate::{algorithm::Held, background, observe};

/// How many counters eviction looks at before it settles for one that is refusing.
const SAMPLE: usize = 32;

const BUCKETS_PER_STEP: usize = 512;

/// glibc tidies freed blocks in a later call, a worker's say, at about a microsecond each. So the
/// allocations of swept counters are freed a few at a time, unless that falls too far behind.
const FREES_PER_MILLISECOND: usize = 128;

/// On a busy machine the sweep shares a core with a worker, and the scheduler would let it keep
/// that core for several milliseconds. So it rests after this long.
const BURST: Duration = Duration::from_micros(250);

async fn rest_if_due(burst_began: &mut Instant) {
    if burst_began.elapsed() > BURST {
        sleep(Duration::from_millis(1)).await;
        *burst_began = Instant::now();
    }
}

pub(super) fn start_sweeping(store: Weak<Inner>) {
    background::spawn(async move {
        let mut unfreed = Vec::new();
        for second in 1_u64.. {
            let due = Instant::now() + Duration::from_secs(1);
            while !unfreed.is_empty() && Instant::now() < due {
                unfreed.truncate(unfreed.len().saturating_sub(FREES_PER_MILLISECOND));
                sleep(Duration::from_millis(1)).await;
            }
            sleep_until(due).await;
            let Some(store) = store.upgrade() else { return };
            let (len, capacity) = (store.len.load(Relaxed), store.capacity);
            let mut burst_began = Instant::now();
            // Counters and what they have left behind stay within the capacity together.
            while unfreed.len() > capacity.saturating_sub(len) {
                unfreed.truncate(unfreed.len().saturating_sub(FREES_PER_MILLISECOND));
                rest_if_due(&mut burst_began).await;
            }
            unfreed.shrink_to(2 * unfreed.len());
            if second % 60 == 0 {
                store.controls.drop_ended();
                // Taking the reports also forgets the keys of over an hour ago.
                store.tracker.take_unsent();
            }
            // Near capacity, an expired counter may cost a live one its place.
            if second % 10 == 0 || len > capacity / 4 * 3 {
                for expired in store.sweep_steps() {
                    unfreed.extend(expired.into_iter().map(|entry| entry.held).filter(Held::is_allocated));
                    rest_if_due(&mut burst_began).await;
                }
            }
        }
    });
}

impl Inner {
    /// Sweeps part of a shard for each item taken, which holds the counters removed.
    pub(super) fn sweep_steps(&self) -> impl Iterator<Item = Vec<Entry>> + Send {
        let indexes = self.in_use.read().clone();
        let tables = indexes.into_iter().filter_map(|index| self.tables.get(index));
        tables.filter(|table| table.len.load(Relaxed) > 0).flat_map(move |table| {
            table.shards.iter().filter(|shard| !shard.lock().0.is_empty()).flat_map(move |shard| {
                let buckets = shard.lock().0.num_buckets();
                (0..buckets).step_by(BUCKETS_PER_STEP).map(move |first| self.sweep_step(table, shard, first))
            })
        })
    }

    /// If the shard is rebuilt between two steps, what they miss waits for the next sweep.
    fn sweep_step(&self, table: &Table, shard: &Mutex<Shard>, first: usize) -> Vec<Entry> {
        let mut expired = Vec::new();
        let (now, end, mut shard) = (self.clock.now(), first + BUCKETS_PER_STEP, shard.lock());
        for bucket in first..end.min(shard.0.num_buckets()) {
            if let Ok(entry) = shard.0.get_bucket_entry(bucket)
                && table.has_expired(entry.get(), now)
            {
                expired.push(entry.remove().0);
            }
        }
        self.count_removed(table, expired.len());
        let outgrown = if end >= shard.0.num_buckets() { shard.shrink() } else { None };
        // Nothing is freed while a worker may be waiting for the lock.
        drop((shard, outgrown));
        expired
    }

    /// Counts the entry while its shard is locked, so that no removal is counted before it.
    pub(super) fn insert<'s>(&self, shard: &'s mut Shard, counter: CounterId) -> &'s mut Entry {
        self.table(counter.set).len.fetch_add(1, Relaxed);
        self.len.fetch_add(1, Relaxed);
        shard.insert(Fingerprint::new(counter.hash))
    }

    fn count_removed(&self, table: &Table, removed: usize) {
        table.len.fetch_sub(removed, Relaxed);
        self.len.fetch_sub(removed, Relaxed);
    }

    /// Evicts for the counters in `spared`, which were just charged. If those could go, a store
    /// full of refusing counters would forget each guess at once.
    #[inline]
    pub(super) fn make_room(&self, spared: &[CounterId]) {
        for _ in spared {
            if self.len.load(Relaxed) > self.capacity {
                self.evict(spared, true);
            }
        }
    }

    /// While the shared store answers, the loss of a copy changes no decision and is not reported.
    pub(super) fn make_room_for_copy(&self, spared: CounterId) {
        if self.len.load(Relaxed) > self.capacity {
            self.table(spared.set).holds_copies.store(true, Relaxed);
            self.evict(&[spared], false);
        }
    }

    fn evict(&self, spared: &[CounterId], reports_copies: bool) {
        let in_use = self.in_use.read();
        let tables = in_use.iter().filter_map(|index| self.tables.get(*index));
        let Some(table) = tables.max_by_key(|table| table.len.load(Relaxed)) else { return };
        drop(in_use);
        let Some((fingerprint, is_live)) = self.pick_victim(table, spared) else { return };
        if table.shards[table.shard_of(fingerprint)].lock().remove(fingerprint) {
            self.count_removed(table, 1);
            if is_live && (reports_copies || !table.holds_copies.load(Relaxed)) {
                self.evictions.fetch_add(1, Relaxed);
                observe::evicted(table.set.name, &self.eviction_log);
            }
        }
    }

    /// A random counter, and whether it is still live.
    fn pick_victim(&self, table: &Table, spared: &[CounterId]) -> Option<(Fingerprint, bool)> {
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
            for entry in entries
                .filter(|entry| !spared.iter().any(|counter| Fingerprint::new(counter.hash) == entry.fingerprint()))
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
