//! An admitted call, and whatever is left to do for it.

use std::{borrow::Cow, cell::Cell, hint::cold_path, mem, sync::Arc, time::Duration};

use tokio::task::JoinSet;

use super::{
    Limiter,
    claim::{Claim, Claims},
    shared::HeldSlot,
    standing::Standing,
};
use crate::{algorithm::LEAST_HOLD, background, clock::Micros, grammar::Count, store::Settlement};

/// Two renewals in a row may fail before a shared store gives up on an awaited hit.
const RENEWAL_INTERVAL: Duration = Duration::from_micros(LEAST_HOLD / 4);

thread_local! {
    /// The list of the thread's latest permit, emptied, so that the next one allocates none. With its claims
    /// inline, a permit would take longer to hand back than to decide.
    static SPARE_ROOM: Cell<Vec<Claim>> = const { Cell::new(Vec::new()) };
}

/// Proof that a call was admitted. Dropping it releases its `concurrent` slots and keeps its other
/// charges, and neither blocks nor clears.
#[derive(Debug)]
pub struct Permit<'l> {
    pub(super) limiter: Cow<'l, Limiter>,
    pub(super) claims: Vec<Claim>,
    /// False only if no claim is open, which an adapter asks several times for each request.
    pub(super) may_be_open: bool,
    pub(super) extra: Option<Box<Extra>>,
}

/// What few permits have.
#[derive(Debug, Default)]
pub(super) struct Extra {
    /// Dropping a set ends its task.
    pub renewals: Vec<JoinSet<()>>,
    pub slots: Vec<HeldSlot>,
    /// How many claims the permit had when its work was last held up, and when it first was.
    pub paused: Option<(usize, Micros)>,
    /// Of a direct call's several rules, the one that `adjust` means.
    pub first_rule: Option<&'static str>,
}

impl Limiter {
    /// A permit for nothing yet, to which an adapter adds hits with [`Permit::decide`].
    #[inline]
    pub fn empty_permit(&self) -> Permit<'_> {
        Permit {
            limiter: Cow::Borrowed(self),
            claims: SPARE_ROOM.try_with(Cell::take).unwrap_or_default(),
            may_be_open: false,
            extra: None,
        }
    }
}

impl Permit<'static> {
    /// A permit whose slots and awaited hits on a shared store are renewed for as long as it lives.
    pub(super) fn keeping_up(limiter: Limiter, mut claims: Claims) -> Self {
        let mut extra = None::<Box<Extra>>;
        if let Some(shared) = &limiter.0.shared {
            for claim in claims.iter_mut().filter(|claim| claim.verdict.receipt.is_some()) {
                if claim.is_slot() {
                    extra.get_or_insert_default().slots.push(shared.hold_slot(claim));
                } else if claim.is_remote && claim.is_open() {
                    let (shared, claim, mut renewal) = (shared.clone(), *claim, JoinSet::new());
                    renewal.spawn(async move {
                        loop {
                            tokio::time::sleep(RENEWAL_INTERVAL).await;
                            drop(shared.clone().settle(claim, Settlement::Renew).await);
                        }
                    });
                    extra.get_or_insert_default().renewals.push(renewal);
                }
            }
        }
        let mut room = SPARE_ROOM.try_with(Cell::take).unwrap_or_default();
        room.extend_from_slice(&claims);
        Self { limiter: Cow::Owned(limiter), claims: room, may_be_open: true, extra }
    }
}

impl Permit<'_> {
    /// The allowance that this call left, or `None` if it was not counted. Of several rules, it is
    /// the least.
    #[inline]
    pub fn remaining(&self) -> Option<u64> {
        self.claims.iter().map(|claim| claim.verdict.remaining(claim.terms.capacity)).min()
    }

    /// The figures of the call's rules that show in headers.
    #[inline]
    pub fn standings(&self) -> impl Iterator<Item = Standing> {
        self.claims.iter().filter_map(Standing::of)
    }

    /// If this call used up an allowance, how long the same call would now have to wait, even if a later
    /// rule refuses this one.
    #[inline]
    pub fn next_wait(&self) -> Option<Duration> {
        let stays = |claim: &&Claim| claim.policy.count == Count::All && claim.can_refuse() && !claim.is_slot();
        let used_up = self.claims.iter().filter(|claim| claim.verdict.wait > 0).inspect(|_| cold_path());
        used_up.filter(stays).map(Claim::wait).max().map(Duration::from_micros)
    }

    /// Whether it awaits an outcome or holds a slot.
    #[inline]
    pub fn is_open(&self) -> bool {
        self.may_be_open && self.claims.iter().any(Claim::is_open)
    }

    /// The limiter that gave it.
    pub fn limiter(&self) -> &Limiter {
        &self.limiter
    }

    /// Whether it is this limiter's, or a clone's.
    #[inline]
    pub fn is_from(&self, limiter: &Limiter) -> bool {
        Arc::ptr_eq(&self.limiter.0, &limiter.0)
    }

    /// Takes over another permit of the same limiter.
    ///
    /// # Panics
    ///
    /// If the other is from another limiter.
    pub fn join(&mut self, mut other: Permit<'_>) {
        assert!(other.is_from(&self.limiter), "only permits of one limiter can be joined");
        self.claims.append(&mut other.claims);
        self.may_be_open |= other.may_be_open;
        if let Some(mut other) = other.extra.take() {
            let extra = self.extra.get_or_insert_default();
            extra.renewals.append(&mut other.renewals);
            extra.slots.append(&mut other.slots);
        }
    }

    /// A permit that no longer borrows the limiter, to move into another task or a stream.
    pub fn into_owned(mut self) -> Permit<'static> {
        let limiter = Cow::Owned(Limiter::clone(&self.limiter));
        Permit { limiter, claims: mem::take(&mut self.claims), may_be_open: self.may_be_open, extra: self.extra.take() }
    }

    /// Does what dropping it would, but its costs can still be adjusted.
    #[inline]
    pub fn close(&mut self) {
        if self.is_open() {
            self.abandon();
        }
        if self.extra.is_some() {
            cold_path();
            self.extra = None;
        }
    }

    /// Closes it and leaves it empty with its room, for an adapter to reuse.
    #[inline]
    pub fn clear(&mut self) {
        self.close();
        self.claims.clear();
        self.may_be_open = false;
    }

    /// Closes the claims of work that was cancelled, panicked or just ended. It does not wait.
    #[cold]
    #[inline(never)]
    fn abandon(&mut self) {
        let settling = self.start(|claim| claim.release().or_else(|| claim.settlement(super::Outcome::Unknown)));
        if let Some(settling) = settling {
            background::spawn(settling);
        }
    }
}

impl Drop for Permit<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.is_open() {
            self.abandon();
        }
        let mut room = mem::take(&mut self.claims);
        room.clear();
        // This fails only while the thread ends.
        let _ = SPARE_ROOM.try_with(|spare| (room.capacity() > 0).then(|| spare.set(room)));
    }
}
