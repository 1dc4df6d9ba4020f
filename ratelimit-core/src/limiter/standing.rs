//! The figures that a client may be shown.

use std::time::Duration;

use super::claim::Claim;
use crate::{
    clock::{Micros, SECOND},
    rule::{CounterSet, Shown},
};

/// Where a caller stands with one rule. An adapter makes the limit headers of these.
#[derive(Clone, Copy, Debug)]
pub struct Standing {
    set: &'static CounterSet,
    max: u64,
    limit: u64,
    remaining: u64,
    reset: Micros,
    window: Micros,
}

impl Standing {
    /// The claim's standing, unless its rule stays out of the headers.
    #[inline]
    pub(super) fn of(claim @ Claim { counter, terms, policy, verdict, .. }: &Claim) -> Option<Self> {
        let (max, limit, remaining) = (terms.max, terms.capacity, verdict.remaining(terms.capacity));
        let is_shown = policy.shown == Shown::Always || (policy.shown == Shown::InOwnRefusal && !verdict.fits);
        (is_shown && !terms.shadow).then_some(Self {
            set: counter.set,
            max,
            limit,
            remaining,
            reset: claim.reset(),
            window: terms.window,
        })
    }

    /// The rule's name.
    pub fn rule(&self) -> &'static str {
        self.set.name
    }

    /// The allowance that returns in each [`window`](Self::window).
    pub fn max(&self) -> u64 {
        self.max
    }

    /// The rule's window, which is 30 days for a calendar month. `concurrent` and `resets_at` have none.
    pub fn window(&self) -> Option<Duration> {
        self.set.stated_window(self.window)
    }

    /// Whether the figures count requests in progress.
    pub fn is_concurrent(&self) -> bool {
        self.set.has_slots()
    }

    /// The most that can be in use at once: a bucket's `burst`, and otherwise `max`.
    pub fn limit(&self) -> u64 {
        self.limit
    }

    /// What is left of the [`limit`](Self::limit). It is zero during a block.
    pub fn remaining(&self) -> u64 {
        self.remaining
    }

    /// The time until more allowance returns.
    #[inline]
    pub fn reset(&self) -> Duration {
        Duration::from_micros(self.reset)
    }

    /// The same in seconds, rounded up, as a header gives it.
    #[inline]
    pub fn reset_seconds(&self) -> u64 {
        self.reset.saturating_add(SECOND - 1) / SECOND
    }
}
