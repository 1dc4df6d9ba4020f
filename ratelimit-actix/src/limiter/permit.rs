//! An admitted direct call.

use std::borrow::Cow;

use ratelimit_core::{
    Outcome,
    adapter::{RoutineTicket, Ticket},
    store::{Settlement, StoreError},
};

use super::Limiter;

/// Proof that a direct call was admitted. Dropping it keeps the charge.
#[derive(Debug)]
pub struct Permit<'l> {
    remaining: Option<u32>,
    // At most one of these is set. The first is plain numbers, so a caller keeps it in registers.
    routine: Option<(&'l Limiter, RoutineTicket)>,
    held: Option<Box<Held<'l>>>,
}

#[derive(Debug)]
struct Held<'l> {
    limiter: Cow<'l, Limiter>,
    ticket: Option<Ticket>,
}

/// A permit that is not routine.
#[derive(Default)]
pub(super) struct Grant<'l> {
    remaining: Option<u32>,
    held: Option<Box<Held<'l>>>,
}

impl<'l> Grant<'l> {
    #[inline(always)]
    pub(super) fn counted(limiter: &'l Limiter, ticket: Option<Ticket>, remaining: u32) -> Self {
        Self { remaining: Some(remaining), held: Some(Box::new(Held { limiter: Cow::Borrowed(limiter), ticket })) }
    }

    #[inline(always)]
    pub(super) fn into_permit(self) -> Permit<'l> {
        Permit { remaining: self.remaining, routine: None, held: self.held }
    }
}

impl<'l> Permit<'l> {
    #[inline(always)]
    pub(super) fn routine(limiter: &'l Limiter, ticket: RoutineTicket, remaining: u32) -> Self {
        Self { remaining: Some(remaining), routine: Some((limiter, ticket)), held: None }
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
        let remaining = self.remaining;
        let own =
            |(limiter, ticket): (&Limiter, _)| Held { limiter: Cow::Owned(limiter.clone()), ticket: Some(ticket) };
        Permit { remaining, routine: None, held: self.take_ticket().map(own).map(Box::new) }
    }

    async fn close(mut self, choose: impl FnOnce(&Ticket) -> Option<Settlement>) -> Result<(), StoreError> {
        if let Some((limiter, ticket)) = self.take_ticket()
            && let Some(settlement) = choose(&ticket)
        {
            let engine = limiter.engine();
            // Boxed, so that the caller's future need not hold room for a shared store's call.
            if engine.is_synchronous() {
                engine.settle_now(&ticket, settlement)
            } else {
                Box::pin(engine.settle(&ticket, settlement)).await?
            };
        }
        Ok(())
    }

    #[inline]
    fn take_ticket(&mut self) -> Option<(&Limiter, Ticket)> {
        match (self.routine.take(), &mut self.held) {
            (Some((limiter, ticket)), _) => Some((limiter, ticket.into())),
            (None, held) => held.as_deref_mut().and_then(|held| Some((&*held.limiter, held.ticket.take()?))),
        }
    }
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        if let Some(ticket) = &self.ticket {
            self.limiter.engine().abandon(ticket);
        }
    }
}
