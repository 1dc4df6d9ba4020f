//! What leases add to one call's way to the store: waiting for one, asking for one, and outwaiting others'.

use std::sync::Arc;

use super::{
    super::claim::{Claim, Claims},
    Charging, Failure, Shared, leases,
};
use crate::clock::Micros;

/// Leases may go back early, so a call that waits for them asks again after this long, and then after twice as long.
const FIRST_PAUSE: Micros = 25_000;

/// Five questions outlast the leases that are out. A window that turned meanwhile may have new ones.
const MOST_QUESTIONS: u32 = 6;

/// Claims with leases, which other calls wait for until this is dropped.
struct Asking(Arc<Shared>, Claims);

impl Drop for Asking {
    fn drop(&mut self) {
        self.0.leases.iter().for_each(|leases| leases.stop_asking(&self.1));
    }
}

impl Charging {
    /// Waits for a lease that another call is asking for, and returns whether that admits the claims.
    pub(super) async fn await_lease(&mut self) -> bool {
        let Some(leases) = &self.shared.leases else { return false };
        let waiting = async {
            while let Some(answered) = leases.on_its_way(&self.claims) {
                answered.await;
            }
        };
        // The other call may be on a worker that is held up, or the store may be down.
        drop(tokio::time::timeout(self.shared.deadline.0 / 8, waiting).await);
        leases.admit(&mut self.claims)
    }

    /// Asks for the claims and their leases, and returns whether all were granted. If not, nothing is charged.
    pub(super) async fn lease(&mut self, planned: Claims, asked_at: Micros) -> Result<bool, Failure> {
        let asking = Asking(self.shared.clone(), planned);
        let planned = &asking.1;
        let verdicts = self.send(planned.iter().map(|claim| self.shared.charge_for(claim)).collect()).await?;
        let Some(leases) = self.shared.leases.as_ref().filter(|_| verdicts.iter().all(|verdict| verdict.fits)) else {
            return Ok(false);
        };
        let mut shares = verdicts[self.claims.len()..].iter();
        for ((claim, planned), &verdict) in self.claims.iter_mut().zip(planned).zip(&verdicts) {
            self.shared.note_verdict(claim, &verdict);
            let granted = Claim { verdict, is_remote: true, ..*planned };
            (claim.verdict, claim.is_remote) = (leases.keep(claim, &granted, asked_at), true);
            if planned.terms.lease_ms > 0 {
                leases.note_share(claim, planned.terms.cost, shares.next().and_then(|share| share.receipt));
            }
        }
        self.shared.tend_leases();
        Ok(true)
    }

    /// Holds a call that only leases keep out until they have lapsed. Any other refusal is remembered.
    pub(super) async fn conclude_refusal(&mut self, mut asked_at: Micros) {
        if self.shared.leases.is_none() {
            return self.shared.refusals.remember(&self.claims, asked_at, |_| true);
        }
        let clock = self.shared.memory.clock().clone();
        let (mut answered, mut ask_at) = (Vec::new(), 0);
        for round in 0..MOST_QUESTIONS {
            let Some(mut questions) = leases::questions(&self.claims) else { break };
            clock.sleep_until(ask_at).await;
            let asked_again_at = clock.now();
            // The store has refused the call once, so an outage does not admit it.
            if self.charge(&mut questions).await.is_err() {
                self.abandon();
                break;
            }
            (asked_at, answered) = (asked_again_at, questions);
            let refusing = || self.claims.iter().filter(|claim| claim.refuses());
            let longest = |longest: Micros, claim| Some(longest.max(leases::time_to_lapse(claim, &answered)?));
            let Some(wait) = refusing().try_fold(0, longest) else { break };
            if let Some(turn) = self.turn.as_mut().filter(|_| wait > 0) {
                turn.keep_only(|digest| refusing().any(|claim| claim.digest == digest));
            }
            ask_at = clock.now() + wait.min(FIRST_PAUSE << round);
        }
        let is_sure = |claim: &Claim| leases::time_to_lapse(claim, &answered).is_none();
        self.shared.refusals.remember(&self.claims, asked_at, is_sure);
    }
}
