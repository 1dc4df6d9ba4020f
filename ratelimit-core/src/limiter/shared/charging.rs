//! One call's charges, from the queue to the answer, however late that comes.

use std::sync::Arc;

use futures_util::future::join_all;
use smallvec::SmallVec;

use super::{
    super::{
        Pending,
        claim::{Claim, Claims},
    },
    Failure, Shared,
    turns::Turn,
};
use crate::{
    algorithm::{AWAITED_WAIT, Settlement, Terms, Verdict},
    clock::Micros,
    store::{Charge, StoreError},
};

type Verdicts = Pending<Result<Vec<Verdict>, StoreError>>;

/// Claims on their way to the store. If this is dropped before the answer, what the store turns
/// out to have charged goes back.
pub(in super::super) struct Charging {
    pub(super) shared: Arc<Shared>,
    pub claims: Claims,
    /// Set if `on_error` admitted the call. Its plain hits then stay, since they were used.
    pub was_admitted: bool,
    pub(super) turn: Option<Turn>,
    /// The answer that is awaited, and what was asked for: the claims, perhaps with leases, and then any on shares.
    sent: Option<(Verdicts, SmallVec<[Charge; 1]>)>,
}

impl Charging {
    pub(in super::super) fn new(shared: Arc<Shared>, claims: Claims) -> Self {
        Self { shared, claims, was_admitted: false, turn: None, sent: None }
    }

    /// Charges every claim or none, and gives each its verdict. If a refusal becomes known while
    /// the call waits for its turn, only the refused claims are left.
    pub(in super::super) async fn answer(&mut self) -> Result<(), Failure> {
        self.shared.breaker.check().map_err(Failure::Down)?;
        if self.shared.leases.as_ref().is_some_and(|leases| leases.on_its_way(&self.claims).is_some())
            && Box::pin(self.await_lease()).await
        {
            return Ok(());
        }
        let (mut asked_at, mut turn) = (self.shared.refusals.now(), self.shared.turns.join(&self.claims));
        if !turn.has_come() {
            if !Box::pin(self.shared.deadline.in_line(self.wait_for(&mut turn, asked_at))).await? {
                return Ok(());
            }
            asked_at = self.shared.refusals.now();
        }
        self.turn = Some(turn);
        let is_leased = match self.shared.plan_leases(&self.claims) {
            Some(planned) => Box::pin(self.lease(planned, asked_at)).await?,
            None => false,
        };
        if !is_leased {
            self.charge(&mut []).await?;
        }
        if self.claims.iter().any(Claim::refuses) {
            Box::pin(self.conclude_refusal(asked_at)).await;
        }
        // The turn ends last, so that the calls behind it find what this one has learned.
        self.turn = None;
        Ok(())
    }

    /// Gives the claims their verdicts, and `questions` theirs, from one call.
    pub(super) async fn charge(&mut self, questions: &mut [Claim]) -> Result<(), Failure> {
        let charges = self.claims.iter().chain(&*questions).map(|claim| self.shared.charge_for(claim)).collect();
        let verdicts = self.send(charges).await?;
        for (claim, verdict) in self.claims.iter_mut().chain(questions).zip(verdicts) {
            (claim.verdict, claim.is_remote) = (verdict, true);
            self.shared.note_verdict(claim, &verdict);
            if claim.is_slot() {
                claim.verdict.wait = verdict.wait.min(AWAITED_WAIT);
            }
        }
        Ok(())
    }

    pub(super) async fn send(&mut self, charges: SmallVec<[Charge; 1]>) -> Result<Vec<Verdict>, Failure> {
        let Self { shared, sent, .. } = self;
        let (sender, to_send) = (shared.clone(), charges.clone());
        let (answer, charges) = sent.insert((Box::pin(async move { sender.charge_checked(&to_send).await }), charges));
        let mut is_answered = false;
        let answer = async { (answer.await, is_answered = true).0 };
        let result = shared.guarded(answer, || shared.store.progress(charges)).await;
        sent.take_if(|_| is_answered);
        result
    }

    /// Returns whether the store must still be asked.
    async fn wait_for(&mut self, turn: &mut Turn, arrived_at: Micros) -> Result<bool, Failure> {
        if !turn.start_waiting() {
            return Err(Failure::Overloaded);
        }
        while !turn.has_come() {
            turn.advance().await;
            if self.shared.recall_refusals(&mut self.claims, Some(arrived_at)) {
                return Ok(false);
            }
            self.shared.breaker.check().map_err(Failure::Down)?;
        }
        Ok(true)
    }

    /// Leaves an answer that is still awaited to the background, which takes back what nobody used.
    pub(super) fn abandon(&mut self) {
        let Some((mut answer, charges)) = self.sent.take() else { return };
        let turn = self.turn.take();
        let (shared, claims, was_admitted) = (self.shared.clone(), self.claims.clone(), self.was_admitted);
        self.shared.finish_late(async move {
            // Hanging up is no way past the queues, but a frozen connection keeps no place for long.
            let soon = tokio::time::timeout(shared.deadline.0, &mut answer).await;
            drop(turn);
            let verdicts = match soon {
                Ok(verdicts) => verdicts,
                Err(_) => answer.await,
            };
            // Nobody would ever settle a hit that awaits its outcome, or release a slot.
            let answered = claims.iter().zip(charges).zip(verdicts.unwrap_or_default());
            let unused = answered.filter_map(|((claim, charge), verdict)| {
                let is_used = was_admitted && !claim.is_open() && !claim.is_slot();
                let cost = charge.terms.cost - if is_used { claim.terms.cost } else { 0 };
                let (terms, receipt) = (Terms { cost, ..claim.terms }, verdict.receipt.filter(|_| cost > 0)?);
                Some(shared.clone().settle(Claim { terms, ..*claim }, Settlement::Refund(receipt)))
            });
            join_all(unused).await;
        });
    }
}

impl Drop for Charging {
    fn drop(&mut self) {
        self.abandon();
    }
}
