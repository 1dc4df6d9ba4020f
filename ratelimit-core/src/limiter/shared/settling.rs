//! Settlements, which are never shed, and which wait out an outage if they could not be sent.

use std::{mem, sync::Arc};

use futures_util::future::join_all;

use super::{
    super::{Pending, claim::Claim},
    Shared,
};
use crate::{
    algorithm::{Settlement, Terms, Verdict},
    store::StoreError,
};

const MOST_POSTPONED: usize = 16_384;

/// A settlement that goes on in the background if its caller leaves.
struct Sent<'a> {
    shared: &'a Arc<Shared>,
    answer: Option<Pending<Result<Verdict, StoreError>>>,
}

impl Drop for Sent<'_> {
    fn drop(&mut self) {
        if let Some(answer) = self.answer.take() {
            self.shared.finish_late(answer);
        }
    }
}

impl Shared {
    pub(in super::super) async fn settle(
        self: Arc<Self>,
        claim: Claim,
        settlement: Settlement,
    ) -> Result<Verdict, StoreError> {
        self.breaker.check().inspect_err(|_| self.postpone(claim, settlement))?;
        self.send_settlement(claim, settlement).await
    }

    async fn send_settlement(self: &Arc<Self>, claim: Claim, settlement: Settlement) -> Result<Verdict, StoreError> {
        let shared = self.clone();
        let mut sent = Sent { shared: self, answer: None };
        let answer = sent.answer.insert(Box::pin(async move {
            let result = shared.store.settle(&shared.charge_for(&claim), settlement).await;
            if settlement == Settlement::Clear && result.is_ok() {
                shared.leases.iter().for_each(|leases| leases.end(&claim));
            }
            if settlement.may_free() {
                shared.refusals.forget(claim.digest);
                shared.memory.lines().nudge(claim.counter.line());
            }
            match &result {
                Ok(verdict) => shared.note_verdict(&claim, verdict),
                Err(error) if error.was_unsent() => shared.postpone(claim, settlement),
                Err(_) => {}
            }
            result
        }));
        let mut is_answered = false;
        let answer = async { (answer.await, is_answered = true).0 };
        let result = self.guarded(answer, || self.store.progress(&[self.charge_for(&claim)])).await;
        sent.answer.take_if(|_| is_answered);
        Ok(result?)
    }

    /// Keeps a hit's settlement for the store's return. A `reset` has failed, and stays undone.
    fn postpone(self: &Arc<Self>, claim: Claim, settlement: Settlement) {
        match settlement {
            Settlement::Clear | Settlement::Renew | Settlement::Move(_) | Settlement::Read => return,
            Settlement::Add(_) => {
                let kept = Terms { hold: 0, blocks_on_keep: false, ..claim.terms };
                self.memory.settle_one(claim.counter, &kept, settlement);
            }
            Settlement::Refund(_) | Settlement::Forgive(_) => self.memory.take_back_copy(claim.counter, &claim.terms),
            Settlement::Keep(_) => {}
        }
        let mut postponed = self.postponed.lock();
        if postponed.len() < MOST_POSTPONED {
            postponed.push((claim, settlement));
        }
        drop(postponed);
        self.start_recovery();
    }

    pub(super) async fn send_postponed(self: &Arc<Self>) {
        let postponed = mem::take(&mut *self.postponed.lock());
        join_all(postponed.into_iter().map(|(claim, settlement)| self.send_settlement(claim, settlement))).await;
    }
}
