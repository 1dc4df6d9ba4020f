//! The list of hits behind `sliding`, `log` and `fixed`.
//!
//! Each entry expires one window after its time. `log` gives every instant an entry, `sliding`
//! merges those of one cell, and `fixed` has one entry, timed at the first hit.

use super::{Receipt, State, Terms, older::Hit, state::MOST_USED};
use crate::{clock::Micros, grammar::Algorithm};

/// Cells in a window, and so also the largest `max` that needs none.
pub(super) const CELLS: u64 = 32;

impl Terms {
    #[inline]
    pub(super) fn uses_cells(&self) -> bool {
        self.algorithm == Algorithm::Sliding && self.max > CELLS
    }

    /// A counter of a period is timed one window before the period's end, and so expires with it.
    /// If that end is past, the counter waits for a later call to bring the next one.
    #[inline]
    pub(super) fn latest_start(&self, now: Micros) -> Micros {
        if self.ends_at > now { self.ends_at.saturating_sub(self.window) } else { Micros::MAX }
    }
}

impl State {
    #[inline]
    pub(super) fn expire_hits(&mut self, window: Micros, now: Micros) {
        if self.at + window <= now {
            self.set_count(0);
        }
        if let Some(extra) = &mut self.extra
            && extra.older.oldest_at().is_some_and(|oldest| oldest + window <= now)
        {
            extra.older.expire(window, now);
        }
    }

    /// Makes the newest entry the one that a hit at `now` belongs to.
    #[inline]
    pub(super) fn advance_newest(&mut self, terms: &Terms, now: Micros) {
        // During a lease, or after a clock has stepped back, a hit joins the newest entry: late, never early.
        if now <= self.at {
            return;
        }
        if !terms.uses_cells() || now - self.at > now % (terms.window / CELLS) {
            self.retire_newest();
        }
        self.at = now;
    }

    fn retire_newest(&mut self) {
        let hit = Hit { at: self.at, count: self.count() };
        self.set_count(0);
        self.extra().older.push(hit);
    }

    /// The time of the entry that holds the `nth` oldest unit of weight.
    #[inline]
    pub(super) fn time_of_hit(&self, nth: u64) -> Micros {
        match &self.extra {
            Some(extra) if nth == 1 => extra.older.oldest_at().unwrap_or(self.at),
            Some(extra) => extra.older.time_of(nth).unwrap_or(self.at),
            None => self.at,
        }
    }

    /// The index of the entry that holds the hit, if it has not expired. The newest follows the older ones.
    fn entry_of(&self, terms: &Terms, receipt: Receipt, now: Micros) -> Option<usize> {
        let is_live = terms.ends_at > 0 || (receipt.at + terms.window > now.max(self.at) && receipt.at <= self.at);
        // Merging only moves an entry's time up, so the hit is in the first entry not before it.
        is_live.then(|| self.extra.as_ref().map_or(0, |it| it.older.hits().partition_point(|hit| hit.at < receipt.at)))
    }

    pub(super) fn refund_hit(&mut self, terms: &Terms, receipt: Receipt, now: Micros) {
        let Some(index) = self.entry_of(terms, receipt, now) else { return };
        match &mut self.extra {
            Some(extra) if index < extra.older.hits().len() => extra.older.take(index, terms.cost),
            _ => self.take_newest(terms.cost.min(self.count())),
        }
    }

    /// Adds the cost to a hit. An awaited hit is among the newest, and a bucket has no entries.
    pub(super) fn add_to_hit(&mut self, terms: &Terms, receipt: Receipt, now: Micros) -> Receipt {
        let has_entry =
            terms.algorithm != Algorithm::Bucket && !terms.awaits_outcome() && self.is_generation_of(terms, receipt);
        let Some(index) = self.entry_of(terms, receipt, now).filter(|_| has_entry) else {
            return self.overdraw(terms, receipt, now);
        };
        let weight = terms.cost.min(MOST_USED - self.used());
        match &mut self.extra {
            Some(extra) if index < extra.older.hits().len() => extra.older.add(index, weight),
            _ => self.set_count(self.count() + weight),
        }
        Receipt { generation: self.generation, ..receipt }
    }

    /// Takes up to `weight` from the newest entries, or from what a bucket lacks.
    pub(super) fn take_newest(&mut self, mut weight: u64) {
        while weight > 0 && self.count() > 0 {
            let taken = weight.min(self.count());
            self.set_count(self.count() - taken);
            weight -= taken;
            if self.count() == 0
                && let Some(extra) = &mut self.extra
            {
                extra.older.set_credit(0);
                if let Some(&previous) = extra.older.hits().last() {
                    extra.older.take(extra.older.hits().len() - 1, previous.count);
                    self.at = previous.at;
                    self.set_count(previous.count);
                }
            }
        }
    }
}
