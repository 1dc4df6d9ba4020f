//! What happens to a charge once the request's outcome is known.

use super::{Claim, Engine, Ruling, claim::Origin};
use crate::{
    algorithm::{Receipt, Settlement, Verdict},
    background,
    grammar::Count,
    store::StoreError,
};

/// How a request ended, for rules with `count` or `clear_on_success`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// By default, a 2xx response.
    Success,
    /// By default, any response but 2xx and 5xx.
    Failure,
    /// Not the client's doing: by default, a 5xx response or a later rule's refusal.
    Neither,
}

/// An admitted claim, until it is settled.
#[derive(Clone, Copy, Debug)]
pub struct Ticket {
    pub(super) claim: Claim,
    pub(super) receipt: Receipt,
    pub(super) origin: Origin,
}

impl Ticket {
    /// The ticket for a ruling that recorded a hit.
    #[inline(always)]
    pub fn new(claim: &Claim, ruling: &Ruling) -> Option<Self> {
        Some(Self { claim: *claim, receipt: ruling.verdict.receipt?, origin: ruling.origin })
    }

    /// The claim that was admitted.
    #[inline]
    pub fn claim(&self) -> &Claim {
        &self.claim
    }

    /// The settlement that takes the hit back.
    pub fn refund(&self) -> Settlement {
        Settlement::Refund(self.receipt)
    }

    /// The settlement that the rule wants for an outcome.
    #[inline]
    pub fn settlement(&self, outcome: Outcome) -> Option<Settlement> {
        let policy = self.claim.policy;
        match (policy.count, outcome) {
            (_, Outcome::Success) if policy.clear_on_success => Some(Settlement::Clear),
            (Count::All, _) | (Count::Failures, Outcome::Failure) | (Count::Successes, Outcome::Success) => {
                self.claim.terms.blocks_on_keep.then_some(Settlement::Keep(self.receipt))
            }
            _ => Some(self.refund()),
        }
    }
}

impl Engine {
    /// Settles a ticket, if the engine [`is_synchronous`](Self::is_synchronous).
    pub fn settle_now(&self, ticket: &Ticket, settlement: Settlement) -> Verdict {
        self.memory.settle_one(ticket.claim.spot(), &ticket.claim.terms, settlement)
    }

    /// Settles a ticket on the store that gave it. If that fails, the charge stays.
    pub async fn settle(&self, ticket: &Ticket, settlement: Settlement) -> Result<Verdict, StoreError> {
        self.settle_claim(&ticket.claim, ticket.origin, settlement).await
    }

    pub(super) async fn settle_claim(
        &self,
        claim: &Claim,
        origin: Origin,
        settlement: Settlement,
    ) -> Result<Verdict, StoreError> {
        let Some(shared) = &self.shared else {
            return Ok(self.memory.settle_one(claim.spot(), &claim.terms, settlement));
        };
        let charge = shared.charge_for(claim);
        if origin == Origin::Fallback || settlement == Settlement::Clear {
            let verdict = self.memory.settle_one(self.memory.spot_of(&charge), &claim.terms, settlement);
            if settlement != Settlement::Clear {
                return Ok(verdict);
            }
        }
        shared.settle(&charge, settlement).await
    }

    /// Keeps the charge of a request that was cancelled or that panicked. It does not wait.
    #[inline(always)]
    pub fn abandon(&self, ticket: &Ticket) {
        if ticket.claim.terms.blocks_on_keep {
            self.keep_unattended(*ticket);
        }
    }

    fn keep_unattended(&self, ticket: Ticket) {
        let settlement = Settlement::Keep(ticket.receipt);
        if self.is_synchronous() {
            self.settle_now(&ticket, settlement);
        } else {
            let engine = self.clone();
            background::spawn(async move { engine.settle(&ticket, settlement).await });
        }
    }
}
