//! When a lease's hits count from.
//!
//! A lease is charged before its hits are made. Timed at its start, it would expire before its last
//! hit should. So `sliding` times it at its end, which stays within the current cell, and a lease
//! under `fixed` ends with the window. `log` and `bucket` go by the very moment of each hit, and give none.

use super::{Receipt, Terms, hits::CELLS};
use crate::{clock::Micros, grammar::Algorithm};

impl Terms {
    /// The longest that a lease of `life` can last under these terms.
    pub(crate) fn longest_lease(&self, life: Micros) -> Micros {
        match self.algorithm {
            Algorithm::Fixed => life.min(self.window),
            _ if self.uses_cells() => life.min(self.window / CELLS),
            _ => 0,
        }
    }

    /// How long one lasts on average, if it begins at any moment of a cell or a window.
    pub(crate) fn usual_lease(&self, life: Micros) -> Micros {
        let (longest, cut_every) = (self.longest_lease(life), self.longest_lease(Micros::MAX));
        longest - longest * longest / (2 * cut_every).max(1)
    }

    /// The time under which a charge at `now` is recorded.
    #[inline]
    pub(super) fn hit_time(&self, now: Micros) -> Micros {
        if self.lease_ms == 0 || !self.uses_cells() {
            return now;
        }
        let cell = self.window / CELLS;
        (now + self.lease_life()).min(now - now % cell + cell - 1)
    }

    /// The [`Verdict::lease`](super::Verdict::lease) of a charge at `now` that got this receipt.
    pub(crate) fn lease_of(&self, receipt: Option<Receipt>, now: Micros) -> u32 {
        let end = |it: Receipt| if self.algorithm == Algorithm::Fixed { it.at + self.window } else { it.at };
        receipt.map_or(0, end).saturating_sub(now).min(self.longest_lease(self.lease_life())) as u32
    }

    #[inline]
    fn lease_life(&self) -> Micros {
        Micros::from(self.lease_ms) * 1000
    }
}
