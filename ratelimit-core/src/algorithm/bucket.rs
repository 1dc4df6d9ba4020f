//! The token bucket. It keeps the tokens that it lacks, so a change of `max` keeps the count.
//!
//! A token is `window` parts, and `rate` parts return every microsecond: nothing is rounded.

use super::{Receipt, State, Terms};
use crate::{
    clock::{Micros, SECOND},
    grammar::Algorithm,
};

/// Caps a refill time at about a century, which keeps all times within 53 bits.
pub(super) const LONGEST_REFILL: Micros = 3_200_000_000 * SECOND;

impl State {
    #[inline]
    pub(super) fn set_rate(&mut self, terms: &Terms) {
        if terms.algorithm == Algorithm::Bucket {
            self.extra().rate = terms.max;
        }
    }

    pub(super) fn refill(&mut self, window: Micros, now: Micros) {
        // Only damage gives a bucket a list of hits, which nothing would ever expire.
        if let Some(extra) = self.extra.as_mut().filter(|extra| extra.older.weight() > 0) {
            extra.older.expire(0, Micros::MAX);
        }
        if self.count() > 0 && now > self.at {
            let parts = u128::from(now - self.at) * u128::from(self.extra().rate);
            self.return_parts(window, parts);
            self.at = now;
        }
    }

    /// Returns what is left of the hit if it was the first to be refilled. Any more could be
    /// refill that the bucket, without the hit, would have been too full to hold.
    pub(super) fn refund_tokens(&mut self, terms: &Terms, receipt: Receipt) {
        let rate = self.extra().rate.max(terms.max);
        let refilled = u128::from(self.at.saturating_sub(receipt.at)) * u128::from(rate);
        let charged = u128::from(terms.cost) * u128::from(terms.window);
        self.return_parts(terms.window, charged.saturating_sub(refilled));
    }

    /// The time at which `tokens` more will have returned.
    pub(super) fn refilled_at(&self, window: Micros, tokens: u64) -> Micros {
        let (credit, rate) = self.extra.as_ref().map_or((0, 1), |extra| (extra.older.credit(), extra.rate.max(1)));
        let parts = (u128::from(tokens) * u128::from(window)).saturating_sub(credit.into());
        self.at + parts.div_ceil(rate.into()).min(LONGEST_REFILL.into()) as Micros
    }

    fn return_parts(&mut self, window: Micros, parts: u128) {
        let parts = parts + u128::from(self.extra().older.credit());
        let tokens = parts / u128::from(window);
        if tokens >= self.count().into() {
            self.set_count(0);
            self.extra().older.set_credit(0);
        } else {
            self.set_count(self.count() - tokens as u64);
            self.extra().older.set_credit((parts - tokens * u128::from(window)) as u64);
        }
    }
}
