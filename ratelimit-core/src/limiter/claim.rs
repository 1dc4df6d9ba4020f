//! What one call asks of one rule, and the answer that it got.

use std::num::NonZero;

use smallvec::SmallVec;

use super::steer::Counter;
use crate::{
    algorithm::{AWAITED_WAIT, Terms, Verdict},
    clock::{Micros, SECOND},
    rule::{Period, Policy, Rule},
    store::{CounterId, MemoryCharge},
};

/// The claims of one call or one permit.
pub(super) type Claims = SmallVec<[Claim; 1]>;

/// The `ends_at` of a claim whose `resets_at` is past.
pub(super) const PAST_END: Micros = 1;

/// One rule applied to one subject. It holds no raw key value.
#[derive(Clone, Copy, Debug)]
pub(super) struct Claim {
    /// The counter in the memory store.
    pub counter: CounterId,
    /// The counter in the shared store, if there is one.
    pub digest: u128,
    pub terms: Terms,
    pub policy: Policy,
    /// Empty until the claim has been charged.
    pub verdict: Verdict,
    /// Whether the verdict is the shared store's. Only the store that gave a receipt takes it back.
    pub is_remote: bool,
    /// Whether another claim already stands for this rule and call in logs and metrics.
    pub is_repeat: bool,
    /// Whether its outcome or its caller has taken it back, so that no real cost applies.
    pub is_refunded: bool,
    /// The part of a real cost that was in a hit which has expired. `terms` hold the rest.
    pub expired_cost: u64,
    /// A digest of the key as it was spelled, if a success may clear the counter.
    pub spelling: Option<NonZero<u64>>,
}

impl Claim {
    /// The rule's claim on this counter, with its starting [`terms`](Rule::terms).
    #[inline]
    pub(super) fn new(rule: &Rule, (counter, digest): Counter) -> Self {
        Self {
            counter,
            digest,
            terms: rule.terms,
            policy: rule.policy,
            verdict: Verdict::default(),
            is_remote: false,
            is_repeat: false,
            is_refunded: false,
            expired_cost: 0,
            spelling: None,
        }
    }

    pub(super) fn can_refuse(&self) -> bool {
        self.terms.cost > 0 && !self.terms.shadow
    }

    pub(super) fn refuses(&self) -> bool {
        !self.verdict.fits && !self.terms.shadow
    }

    pub(super) fn is_slot(&self) -> bool {
        self.counter.set.has_slots()
    }

    /// Whether it awaits its outcome, or is a slot that has not been released.
    #[inline]
    pub(super) fn is_open(&self) -> bool {
        self.terms.hold > 0
    }

    /// Whether its refusal may be due only to requests in progress, which any moment can end.
    pub(super) fn may_fit_any_moment(&self) -> bool {
        (self.is_slot() || self.policy.depends_on_outcome()) && self.verdict.wait <= AWAITED_WAIT
    }

    /// The time until more allowance returns.
    #[inline]
    pub(super) fn reset(&self) -> Micros {
        self.verdict.reset.min(self.longest_told())
    }

    /// The time until the same cost fits again.
    pub(super) fn wait(&self) -> Micros {
        self.verdict.wait.min(self.longest_told())
    }

    /// Nobody knows when a slot returns, or when a period ends whose `resets_at` is out of date.
    #[inline]
    fn longest_told(&self) -> Micros {
        match self.counter.set.period {
            Period::InProgress => AWAITED_WAIT,
            Period::Supplied if self.terms.ends_at == PAST_END && !self.verdict.blocked => 60 * SECOND,
            _ => Micros::MAX,
        }
    }
}

impl MemoryCharge for Claim {
    #[inline]
    fn parts(&mut self) -> (&CounterId, &Terms, &mut Verdict) {
        (&self.counter, &self.terms, &mut self.verdict)
    }
}
