//! Which calls ask for leases, and keeping those that the store grants.

use smallvec::SmallVec;
use tokio::sync::futures::Notified;

use super::{
    super::super::claim::{Claim, Claims},
    COUNTERS_PER_SHARD, LIFE_MS, Lease, Leases, Watched,
    demand::{self, Demand},
    shard_of, share,
};
use crate::{
    algorithm::{Receipt, Terms, Verdict},
    clock::Micros,
    store::SHARES,
};

impl Leases {
    /// If a lease is on its way for one of the claims, what completes when some lease near it has been answered.
    pub(in super::super) fn on_its_way(&self, claims: &[Claim]) -> Option<Notified<'_>> {
        if !claims.iter().all(Claim::may_lease) {
            return None;
        }
        claims.iter().find_map(|claim| {
            let mut shard = self.shard(claim).lock();
            shard.find(claim)?.is_asking.then(|| self.answered[shard_of(claim)].notified())
        })
    }

    /// Call when asking for these claims' leases has ended, in whatever way.
    pub(in super::super) fn stop_asking(&self, claims: &[Claim]) {
        for claim in claims.iter().filter(|claim| claim.terms.lease_ms > 0) {
            self.shard(claim).lock().find(claim).into_iter().for_each(|watched| watched.is_asking = false);
            self.answered[shard_of(claim)].notify_waiters();
        }
    }

    /// Notes a call that goes to the store. If leases would spare the next ones that, it returns what to ask
    /// for: the same claims with the leases added, and then each lease's claim on its counter's share.
    pub(super) fn plan(&self, claims: &[Claim]) -> Option<Claims> {
        let now = self.clock.now();
        // Each rule's lease may take a call to return, and together they must spare more than that.
        let least_calls = 2 * claims.len() as u64 - 1;
        let sizes: SmallVec<[_; 4]> = claims.iter().map(|claim| self.note_call(claim, least_calls, now)).collect();
        if sizes.contains(&None) || sizes.iter().all(|size| *size == Some(0)) {
            return None;
        }
        let mut asked = Claims::from_slice(claims);
        for (position, size) in sizes.into_iter().flatten().enumerate().filter(|(_, size)| *size > 0) {
            let claim = &mut asked[position];
            if let Some(watched) = self.shard(claim).lock().find(claim) {
                watched.demand.hold_off(now);
                watched.is_asking = true;
            }
            let (cost, capacity) = (claim.terms.cost + size, demand::leased_up_to(&claim.terms));
            claim.terms = Terms { cost, capacity, lease_ms: LIFE_MS, ..claim.terms };
            asked.push(share::charge(&claims[position], cost));
        }
        Some(asked)
    }

    /// The size of the lease to ask for: zero if the counter has one, and `None` if it is not to have one.
    fn note_call(&self, claim: &Claim, least_calls: u64, now: Micros) -> Option<u64> {
        let (mut shard, hash) = (self.shard(claim).lock(), claim.counter.hash);
        let Some(watched) = shard.find(claim) else {
            if shard.counters.len() < COUNTERS_PER_SHARD {
                let watched = Watched {
                    hash,
                    demand: Demand::new(claim.terms.cost, now),
                    is_asking: false,
                    lease: None,
                    shares: Vec::new(),
                };
                shard.counters.insert_unique(hash, watched, |watched| watched.hash);
            }
            return None;
        };
        let is_covered = watched.lease.as_ref().is_some_and(|lease| lease.covers(claim, now));
        let size = if is_covered {
            Some(0)
        } else {
            watched.demand.lease_size(&claim.terms, now).filter(|size| size / least_calls >= claim.terms.cost)
        };
        watched.demand.add(claim.terms.cost, now);
        size
    }

    /// Keeps what the store granted beyond the claim's own cost, and returns the claim's verdict.
    pub(in super::super) fn keep(&self, claim: &Claim, granted: &Claim, asked_at: Micros) -> Verdict {
        if granted.terms == claim.terms {
            return granted.verdict;
        }
        let (Verdict { lease: span, reset, .. }, now) = (granted.verdict, self.clock.now());
        // The store counted the span from a later moment than `asked_at`, so the lease ends in time.
        let (left, until) = (granted.terms.cost - claim.terms.cost, asked_at + Micros::from(span));
        let lease = Lease { left, until, reset_at: now + reset, granted: Claim { terms: claim.terms, ..*granted } };
        let (verdict, mut shard) = (lease.verdict(now), self.shard(claim).lock());
        shard.find(claim).into_iter().filter(|_| now < until).for_each(|watched| watched.demand.granted());
        shard.replace_lease(claim, Some(Box::new(lease)));
        drop(shard);
        self.granted.notify_one();
        verdict
    }

    /// Notes a granted claim on the share of `claim`'s counter.
    pub(in super::super) fn note_share(&self, claim: &Claim, weight: u64, receipt: Option<Receipt>) {
        let now = self.clock.now();
        if let Some(Watched { shares, .. }) = self.shard(claim).lock().find(claim) {
            shares.retain(|(granted_at, ..)| now < granted_at + SHARES.window);
            shares.push((now, weight, receipt));
        }
    }
}
