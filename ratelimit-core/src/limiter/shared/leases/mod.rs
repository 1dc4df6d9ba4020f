//! Leases: weight that an instance charges ahead on a busy counter, and admits from with no call.
//!
//! A lease is an ordinary hit to every other instance, so no crash can lift a limit. It comes with a
//! call that had to ask the store anyway, and what is left of it goes back when it ends.

mod asking;
mod demand;
mod returning;
mod share;
#[cfg(test)]
mod simulation;

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::AtomicBool},
};

use hashbrown::HashTable;
use parking_lot::Mutex;
pub(super) use share::{questions, time_to_lapse};
use tokio::sync::{Notify, RwLock};

use self::demand::Demand;
use super::super::claim::Claim;
use crate::{
    algorithm::{Receipt, Terms, Verdict},
    clock::{Clock, Micros},
    store::SHARES,
};

/// The window of [`SHARES`] must outlast this.
const LIFE_MS: u16 = 250;
const LIFE: Micros = LIFE_MS as Micros * 1000;

/// Under a smaller limit, a lease would spare too few calls.
const LEAST_CAPACITY: u64 = 100;

const SHARDS: usize = 64;

/// What 1,024 buckets hold. Further counters go to the store each time, until idle ones have left.
const COUNTERS_PER_SHARD: usize = 896;

pub(super) struct Leases {
    clock: Clock,
    shards: Box<[Mutex<Shard>; SHARDS]>,
    /// The returns that are on their way or have failed, by digest and a random number, with when their shares have lapsed.
    unreturned: Mutex<BTreeMap<(u128, u64), Micros>>,
    /// Read-locked while leases are on their way back, so that a stop can wait for that.
    returns: RwLock<()>,
    /// Whether the task that returns ended leases runs.
    is_tended: AtomicBool,
    /// Wakes that task from its rest.
    granted: Arc<Notify>,
    /// For each shard, wakes the calls that wait for the answer to another's lease.
    answered: [Notify; SHARDS],
}

#[derive(Default)]
struct Shard {
    counters: HashTable<Watched>,
    /// The rests of leases that have ended.
    unspent: Vec<Claim>,
    /// Claims on shares, to go back after those.
    spent_shares: Vec<Claim>,
    /// When a lease next ends, or idle counters are next looked for.
    due_at: Micros,
}

/// A counter that this instance has used lately.
struct Watched {
    hash: u64,
    demand: Demand,
    /// Whether a call is asking the store for a lease.
    is_asking: bool,
    lease: Option<Box<Lease>>,
    /// What this instance has on the counter's share: when each weight was granted, and its receipt.
    shares: Vec<(Micros, u64, Option<Receipt>)>,
}

struct Lease {
    left: u64,
    until: Micros,
    /// When the counter's oldest hit expires.
    reset_at: Micros,
    /// The charge that the store granted.
    granted: Claim,
}

impl Terms {
    /// Whether counters under such terms can have leases, from any instance.
    #[inline]
    fn allow_leases(&self) -> bool {
        self.capacity >= LEAST_CAPACITY && self.hold | self.block == 0 && !self.shadow && self.longest_lease(LIFE) > 0
    }
}

impl Claim {
    /// A call that may `wait` keeps its place in line, which a lease would let it jump.
    #[inline]
    fn may_lease(&self) -> bool {
        self.terms.allow_leases() && self.terms.cost > 0 && self.policy.wait_ms == 0
    }
}

impl Lease {
    #[inline]
    fn covers(&self, Claim { digest, terms, .. }: &Claim, now: Micros) -> bool {
        let own = &self.granted.terms;
        now < self.until
            && terms.cost <= self.left
            && (*digest, terms.capacity, terms.window, terms.ends_at)
                == (self.granted.digest, own.capacity, own.window, own.ends_at)
    }

    /// The counter as it was at the grant, without what is left of this lease.
    #[inline]
    fn verdict(&self, now: Micros) -> Verdict {
        let Verdict { used, receipt, .. } = self.granted.verdict;
        let (used, reset) = (used.saturating_sub(self.left), self.reset_at.saturating_sub(now));
        Verdict { fits: true, used, reset, receipt, ..Verdict::default() }
    }

    fn unspent(&self) -> Option<Claim> {
        (self.left > 0).then_some(Claim { terms: Terms { cost: self.left, ..self.granted.terms }, ..self.granted })
    }
}

impl Shard {
    #[inline]
    fn find(&mut self, claim: &Claim) -> Option<&mut Watched> {
        self.counters.find_mut(claim.counter.hash, |watched| watched.hash == claim.counter.hash)
    }

    /// Puts `next` in the place of the counter's lease, whose rest is then to go back.
    fn replace_lease(&mut self, claim: &Claim, next: Option<Box<Lease>>) {
        self.due_at = next.as_ref().map_or(self.due_at, |lease| lease.until.min(self.due_at));
        let ended = match self.find(claim) {
            Some(watched) => std::mem::replace(&mut watched.lease, next),
            None => next,
        };
        self.unspent.extend(ended.and_then(|lease| lease.unspent()));
    }
}

impl Leases {
    pub(super) fn new(clock: Clock) -> Self {
        Self {
            clock,
            shards: Box::new(std::array::from_fn(|_| Mutex::default())),
            unreturned: Mutex::default(),
            returns: RwLock::default(),
            is_tended: false.into(),
            granted: Arc::default(),
            answered: [const { Notify::const_new() }; _],
        }
    }

    /// Admits every claim from its lease, or none. Returns whether it did.
    #[inline]
    pub(super) fn admit(&self, claims: &mut [Claim]) -> bool {
        if !claims.iter().all(Claim::may_lease) {
            return false;
        }
        let Some(lacking) = claims.iter_mut().position(|claim| !self.take(claim)) else { return true };
        claims[..lacking].iter_mut().for_each(|claim| self.put_back(claim));
        false
    }

    #[inline]
    fn take(&self, claim: &mut Claim) -> bool {
        let mut shard = self.shard(claim).lock();
        let Some(Watched { lease: Some(lease), demand, .. }) = shard.find(claim) else { return false };
        // Read under the lock, so that no hit is handed out after its lease's end.
        let now = self.clock.now();
        if !lease.covers(claim, now) {
            return false;
        }
        lease.left -= claim.terms.cost;
        demand.add(claim.terms.cost, now);
        (claim.verdict, claim.is_remote) = (lease.verdict(now), true);
        true
    }

    #[inline(never)]
    fn put_back(&self, claim: &mut Claim) {
        let mut shard = self.shard(claim).lock();
        let lease = shard.find(claim).and_then(|watched| {
            watched.demand.take_back(claim.terms.cost);
            watched.lease.as_mut()
        });
        match lease.filter(|lease| lease.granted.verdict.receipt == claim.verdict.receipt) {
            Some(lease) => lease.left += claim.terms.cost,
            None => shard.unspent.push(*claim),
        }
        (claim.verdict, claim.is_remote) = (Verdict::default(), false);
    }

    /// Notes how full the store says that a counter is. Near its limit, this instance gives up its lease and
    /// its part of the share, so that no refusal waits for them.
    pub(super) fn note_verdict(&self, claim: &Claim, verdict: &Verdict) {
        if !claim.terms.allow_leases() {
            return;
        }
        let mut shard = self.shard(claim).lock();
        let Some(watched) = shard.find(claim) else { return };
        watched.demand.used = verdict.used;
        // A `peek` may not know the limit.
        if claim.terms.cost > 0 && (!verdict.fits || verdict.used > demand::leased_up_to(&claim.terms)) {
            let (now, shares) = (self.clock.now(), std::mem::take(&mut watched.shares));
            shard.replace_lease(claim, None);
            for (_, weight, receipt) in shares.into_iter().filter(|(at, ..)| now < at + SHARES.window) {
                let verdict = Verdict { receipt, ..Verdict::default() };
                shard.spent_shares.push(Claim { verdict, ..share::charge(claim, weight) });
            }
        }
    }

    /// What this instance has charged on the claim's counter and not handed out.
    pub(super) fn left(&self, claim: &Claim) -> u64 {
        self.shard(claim).lock().find(claim).and_then(|watched| Some(watched.lease.as_ref()?.left)).unwrap_or(0)
    }

    /// Ends the lease on a counter that has been emptied.
    pub(super) fn end(&self, claim: &Claim) {
        self.shard(claim).lock().replace_lease(claim, None);
    }

    #[inline]
    fn shard(&self, claim: &Claim) -> &Mutex<Shard> {
        &self.shards[shard_of(claim)]
    }
}

/// `hashbrown` reads a hash's lowest bits and its highest, so the shard is picked by others.
#[inline]
fn shard_of(claim: &Claim) -> usize {
    (claim.counter.hash >> 32) as usize % SHARDS
}
