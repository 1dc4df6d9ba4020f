//! Giving back what is left of leases, as each ends and when the instance stops.

use std::{
    pin::pin,
    sync::{Arc, atomic::Ordering::SeqCst, mpsc},
};

use futures_util::{
    StreamExt as _, TryFutureExt as _,
    future::{Either, select},
    stream::FuturesUnordered,
};

use super::{
    super::{
        super::claim::{Claim, Claims},
        Shared,
    },
    Leases,
};
use crate::{
    algorithm::{Receipt, Settlement},
    background,
    clock::{Micros, SECOND},
    store::{SHARE_MASK, SHARES},
};

/// How often ended leases are looked for.
pub(super) const INTERVAL: Micros = 20_000;

/// What is to go back to the store: each claim's cost, under its receipt.
pub(super) struct Unspent {
    leases: Vec<Claim>,
    shares: Vec<Claim>,
}

impl Unspent {
    fn is_empty(&self) -> bool {
        self.leases.is_empty() && self.shares.is_empty()
    }
}

impl Leases {
    /// Ends the leases that last until `time` at most, and returns all that is to go back. Idle counters are forgotten.
    pub(super) fn take_unspent(&self, time: Micros) -> Unspent {
        let (mut unspent, mut shares) = (Vec::new(), Vec::new());
        for shard in self.shards.iter() {
            let mut shard = shard.lock();
            unspent.append(&mut shard.unspent);
            shares.append(&mut shard.spent_shares);
            if time < shard.due_at {
                continue;
            }
            let mut due_at = self.clock.now() + SECOND;
            shard.counters.retain(|watched| {
                unspent.extend(watched.lease.take_if(|lease| lease.until <= time).and_then(|lease| lease.unspent()));
                due_at = watched.lease.as_ref().map_or(due_at, |lease| lease.until.min(due_at));
                watched.lease.is_some() || !watched.demand.is_idle(time)
            });
            shard.due_at = due_at;
        }
        Unspent { leases: unspent, shares }
    }

    fn is_empty(&self) -> bool {
        self.shards.iter().map(|shard| shard.lock()).all(|shard| shard.counters.is_empty() && shard.unspent.is_empty())
    }
}

impl Shared {
    /// Notes a call that goes to the store, and returns what to ask for in its place if that includes leases.
    pub(in super::super) fn plan_leases(self: &Arc<Self>, claims: &[Claim]) -> Option<Claims> {
        let planned =
            self.leases.as_ref().filter(|_| !claims.is_empty() && claims.iter().all(Claim::may_lease))?.plan(claims);
        self.tend_leases();
        planned
    }

    /// Returns ended leases in the background, for as long as any counter is in use.
    pub(in super::super) fn tend_leases(self: &Arc<Self>) {
        let Some(Leases { is_tended, clock, granted, .. }) = &self.leases else { return };
        if is_tended.load(SeqCst) || is_tended.swap(true, SeqCst) {
            return;
        }
        let (shared, clock, granted) = (Arc::downgrade(self), clock.clone(), granted.clone());
        background::spawn(async move {
            let mut busy_until = 0;
            loop {
                // With no lease for a while, only idle counters are left to look for.
                let rest = clock.sleep_until(if clock.now() < busy_until { 0 } else { clock.now() + SECOND });
                if let Either::Left(_) = select(pin!(granted.notified()), pin!(rest)).await {
                    busy_until = clock.now() + SECOND;
                }
                clock.sleep_until(clock.now() + INTERVAL).await;
                let Some(shared) = shared.upgrade() else { return };
                let Some(leases) = &shared.leases else { return };
                let unspent = leases.take_unspent(clock.now());
                if !unspent.is_empty() {
                    tokio::spawn(shared.clone().refund_all(unspent));
                }
                if leases.is_empty() {
                    leases.is_tended.store(false, SeqCst);
                    // A counter that came just now has found the flag still set.
                    if leases.is_empty() || leases.is_tended.swap(true, SeqCst) {
                        return;
                    }
                }
            }
        });
    }

    /// A failure has been logged, and leaves the weight charged.
    pub(super) async fn refund_all(self: Arc<Self>, Unspent { leases, mut shares }: Unspent) {
        let Some(Leases { unreturned, returns, clock, .. }) = &self.leases else { return };
        let refund = |claim: Claim| {
            self.clone().settle(claim, Settlement::Refund(claim.verdict.receipt.unwrap_or_else(Receipt::of_nothing)))
        };
        let return_lease = |claim: Claim| {
            let id = (claim.digest, fastrand::u64(..));
            unreturned.lock().insert(id, clock.now() + SHARES.window);
            refund(claim).map_ok(move |_| unreturned.lock().remove(&id))
        };
        let _returning = returns.read().await;
        leases.into_iter().map(return_lease).collect::<FuturesUnordered<_>>().count().await;
        {
            let (now, mut unreturned) = (clock.now(), unreturned.lock());
            unreturned.retain(|_, lapses_at| now < *lapses_at);
            // An empty share says that no lease is out. While one may be, the share is left to lapse.
            let of_counter = |digest| (digest, 0)..=(digest, u64::MAX);
            shares.retain(|share| unreturned.range(of_counter(share.digest ^ SHARE_MASK)).next().is_none());
        }
        shares.into_iter().map(refund).collect::<FuturesUnordered<_>>().count().await;
    }

    /// Ends every lease, and waits until the store has what was left of them.
    pub(in super::super::super) async fn return_leases(self: Arc<Self>) {
        let Some(leases) = &self.leases else { return };
        self.clone().refund_all(leases.take_unspent(Micros::MAX)).await;
        drop(leases.returns.write().await);
    }

    /// The same, for a limiter that is dropped. The process may be about to end, so it blocks, for `store_timeout` at most.
    pub(in super::super::super) fn return_leases_at_drop(self: &Arc<Self>) {
        let Some(leases) = &self.leases else { return };
        let unspent = leases.take_unspent(Micros::MAX);
        if unspent.is_empty() && leases.returns.try_write().is_ok() {
            return;
        }
        let (shared, (done, is_done)) = (self.clone(), mpsc::channel());
        background::spawn(async move {
            shared.clone().refund_all(unspent).await;
            shared.return_leases().await;
            done.send(())
        });
        if !background::is_current() {
            let _ = is_done.recv_timeout(self.deadline.0);
        }
    }
}
