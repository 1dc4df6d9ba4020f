//! An admitted direct call.

use std::borrow::Cow;

use ratelimit_core::{
    Outcome,
    adapter::{Claim, Ruling, Ticket},
    store::{Settlement, StoreError},
};

use super::Limiter;

/// Proof that a direct call was admitted. Dropping it keeps the charge.
#[derive(Debug)]
pub struct Permit<'l> {
    limiter: Cow<'l, Limiter>,
    ticket: Option<Ticket>,
    remaining: Option<u32>,
}

impl<'l> Permit<'l> {
    #[inline(always)]
    pub(super) fn new(limiter: &'l Limiter, claim: &Claim, ruling: &Ruling) -> Self {
        let remaining = Some(ruling.verdict.remaining(claim.terms.capacity));
        Self { limiter: Cow::Borrowed(limiter), ticket: Ticket::new(claim, ruling), remaining }
    }

    #[inline]
    pub(super) fn uncounted(limiter: &'l Limiter) -> Self {
        Self { limiter: Cow::Borrowed(limiter), ticket: None, remaining: None }
    }

    /// The allowance that this call left, or `None` if it was not counted.
    #[inline]
    pub fn remaining(&self) -> Option<u32> {
        self.remaining
    }

    /// Takes back this very hit, unless it has expired or been cleared. On an error, it stays.
    pub async fn refund(self) -> Result<(), StoreError> {
        self.close(|ticket| Some(ticket.refund())).await
    }

    /// Applies the rule's `count`, `clear_on_success` and `block` to the work's outcome.
    pub async fn settle(self, outcome: Outcome) -> Result<(), StoreError> {
        self.close(|ticket| ticket.settlement(outcome)).await
    }

    /// A permit that no longer borrows the limiter, to move into another task.
    pub fn into_owned(mut self) -> Permit<'static> {
        let limiter = Cow::Owned(Limiter::clone(&self.limiter));
        Permit { limiter, ticket: self.ticket.take(), remaining: self.remaining }
    }

    async fn close(mut self, choose: impl FnOnce(&Ticket) -> Option<Settlement>) -> Result<(), StoreError> {
        if let Some(ticket) = self.ticket.take()
            && let Some(settlement) = choose(&ticket)
        {
            self.limiter.engine().settle(&ticket, settlement).await?;
        }
        Ok(())
    }
}

impl Drop for Permit<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(ticket) = &self.ticket {
            self.limiter.engine().abandon(ticket);
        }
    }
}
