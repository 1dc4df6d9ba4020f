//! One counter's state, and the steps that all four algorithms share.

use std::num::NonZero;

use super::{
    Receipt, Settlement, Terms, Verdict,
    awaited::{AWAITED_WAIT, LEAST_HOLD},
    older::Older,
};
use crate::{clock::Micros, grammar::Algorithm};

/// A debt stops growing here, which is over ten times the largest amount and exact in Lua.
pub(super) const MOST_USED: u64 = 1 << 50;

/// Everything that a store keeps for one counter.
///
/// A store that can lock its counters needs no algorithm of its own: it loads each `State`, calls
/// [`charge_all`](super::charge_all) or [`State::settle`], and saves the result.
#[derive(Clone, Debug)]
pub struct State {
    /// The time of the newest hits, or of a bucket's last refill.
    pub(super) at: Micros,
    /// The lowest 31 bits of [`count`](Self::count), and a set bit. Never being zero, it leaves
    /// [`Held`](super::Held) room to tell its forms apart.
    count_low: NonZero<u32>,
    pub(super) generation: u32,
    /// Out of line, because most keys are seen once and 24 bytes hold that.
    pub(super) extra: Option<Box<Extra>>,
}

const LOW_BITS: u32 = 31;
const NO_COUNT: NonZero<u32> = NonZero::new(1 << LOW_BITS).unwrap();

impl Default for State {
    #[inline]
    fn default() -> Self {
        Self { at: 0, count_low: NO_COUNT, generation: 0, extra: None }
    }
}

/// What every charge reads comes first, to share a cache line.
#[derive(Clone, Debug, Default)]
#[repr(C)]
pub(super) struct Extra {
    /// The end of a block, or else a past time, which `awaited.rs` explains.
    pub blocked_until: Micros,
    /// Weight whose outcome is still awaited.
    pub pending: u64,
    /// The `max` at which a bucket has been refilling.
    pub rate: u64,
    pub older: Older,
}

impl Extra {
    /// Whether a block is on record, or an outcome is awaited.
    #[inline]
    pub(super) fn is_held(&self) -> bool {
        self.blocked_until | self.pending != 0
    }
}

impl State {
    /// Whether the hit is the commonest kind: it fits with room for another, and no block is near.
    /// For such a hit, [`admit`](Self::admit) gives what [`charge`](Self::charge) would, sooner.
    #[inline(always)]
    pub(crate) fn has_room_to_spare(&mut self, terms: &Terms, now: Micros) -> bool {
        if terms.cost == 0 || terms.lease_ms > 0 || self.extra.as_deref().is_some_and(Extra::is_held) {
            return false;
        }
        self.catch_up(terms, now);
        self.used() + 2 * terms.cost <= terms.capacity
    }

    #[inline]
    pub(crate) fn admit(&mut self, terms: &Terms, now: Micros) -> Verdict {
        let receipt = Some(self.record(terms, now, || fastrand::u32(..)));
        Verdict {
            fits: true,
            used: self.used(),
            reset: self.time_to_free(terms, 1, now),
            receipt,
            ..Verdict::default()
        }
    }

    /// Records the hit if it fits.
    pub(crate) fn charge(&mut self, terms: &Terms, now: Micros, generation: impl FnOnce() -> u32) -> Verdict {
        let fits = self.check(terms, now);
        let receipt =
            if fits && terms.cost > 0 { Some(self.record(terms, terms.hit_time(now), generation)) } else { None };
        Verdict { fits, receipt, lease: terms.lease_of(receipt, now), ..self.report(terms, now) }
    }

    /// Applies a settlement. `terms` are those of the charge that it settles.
    pub fn settle(&mut self, terms: &Terms, settlement: Settlement, now: Micros) -> Verdict {
        self.expire(terms, now);
        let mut added = None;
        match settlement {
            Settlement::Clear => *self = Self::default(),
            Settlement::Refund(receipt) => self.take_back(terms, receipt, now),
            Settlement::Keep(receipt) if terms.awaits_outcome() => added = Some(self.keep(terms, receipt, now)),
            Settlement::Keep(_) | Settlement::Read => {}
            Settlement::Forgive(receipt) => self.forgive(terms, receipt, now),
            Settlement::Renew => self.vouch(now),
            Settlement::Add(receipt) => added = Some(self.add_to_hit(terms, receipt, now)),
            Settlement::Move(receipt) => {
                self.take_back(terms, receipt, now);
                added = Some(self.overdraw(terms, receipt, now));
            }
        }
        Verdict { fits: true, receipt: added, ..self.report(terms, now) }
    }

    /// Records the cost as a new hit, whether or not it fits.
    pub(super) fn overdraw(&mut self, terms: &Terms, earlier: Receipt, now: Micros) -> Receipt {
        let terms = Terms { cost: terms.cost.min(MOST_USED - self.used()), ..*terms };
        self.record(&terms, now, || earlier.generation.wrapping_add(1))
    }

    /// The time from which this state equals an empty one, and a store may drop it.
    pub fn expires_at(&self, algorithm: Algorithm, window: Micros) -> Micros {
        let hits_end = match (self.count(), algorithm) {
            (0, _) => 0,
            (_, Algorithm::Bucket) => self.refilled_at(window, self.count()),
            _ => self.at + window,
        };
        hits_end.max(self.blocked_until() + if self.pending() > 0 { LEAST_HOLD } else { 0 })
    }

    /// Whether [`expires_at`](Self::expires_at) has come, in a store whose awaited hits never lapse.
    /// Most live counters show that inline.
    #[inline]
    pub(crate) fn has_expired(&self, algorithm: Algorithm, window: Micros, now: Micros) -> bool {
        let is_recent = algorithm != Algorithm::Bucket && self.count_low > NO_COUNT && self.at + window > now;
        !is_recent && self.pending() == 0 && self.expires_at(algorithm, window) <= now
    }

    /// Whether the cost fits.
    pub(super) fn fits(&mut self, terms: &Terms, now: Micros) -> bool {
        self.expire(terms, now);
        terms.cost == 0 || (self.excess(terms) == 0 && self.blocked_until() <= now)
    }

    /// The same for a charge, which brings a bucket its rate, and if refused may start a block.
    pub(super) fn check(&mut self, terms: &Terms, now: Micros) -> bool {
        let fits = self.fits(terms, now);
        if terms.cost > 0 {
            self.set_rate(terms);
        }
        if !fits && !terms.blocks_on_keep && !self.fits_beside_kept(terms) {
            self.start_block(terms, now);
        }
        fits
    }

    #[inline(always)]
    fn record(&mut self, terms: &Terms, now: Micros, generation: impl FnOnce() -> u32) -> Receipt {
        if self.is_empty() {
            self.generation = terms.identity(generation());
        }
        self.add(terms, terms.cost, now);
        self.set_rate(terms);
        if terms.awaits_outcome() {
            self.extra().pending += terms.cost;
            self.vouch(now);
        }
        Receipt { generation: self.generation, at: self.at }
    }

    /// Adds weight as the newest.
    #[inline(always)]
    pub(super) fn add(&mut self, terms: &Terms, weight: u64, now: Micros) {
        match terms.algorithm {
            _ if weight == 0 => {}
            _ if self.is_empty() => self.at = terms.latest_start(now).min(now),
            Algorithm::Sliding | Algorithm::Log => self.advance_newest(terms, now),
            Algorithm::Fixed | Algorithm::Bucket => {}
        }
        match self.count_low.get().checked_add(weight.try_into().unwrap_or(u32::MAX)) {
            Some(sum) => self.count_low = NO_COUNT | sum,
            None => self.set_count(self.count() + weight),
        }
    }

    pub(super) fn report(&self, terms: &Terms, now: Micros) -> Verdict {
        let used = self.used();
        let block = self.blocked_until().saturating_sub(now);
        let reset = if used == 0 || (block > 0 && used < terms.capacity) {
            0
        } else {
            self.time_to_free(terms, used.saturating_sub(terms.capacity) + 1, now)
        };
        Verdict {
            fits: false,
            blocked: block > 0,
            used,
            reset: reset.max(block),
            wait: self.time_to_fit(terms, now).max(block),
            receipt: None,
            lease: 0,
        }
    }

    #[inline]
    pub(super) fn catch_up(&mut self, terms: &Terms, now: Micros) {
        match terms.algorithm {
            Algorithm::Bucket => self.refill(terms.window, now),
            _ => self.expire_hits(terms.window, now),
        }
        if terms.ends_at > 0 {
            self.at = self.at.min(terms.latest_start(now));
        }
    }

    fn expire(&mut self, terms: &Terms, now: Micros) {
        match self.extra.as_deref().is_some_and(Extra::is_held) {
            true => self.expire_around_awaited(terms, now),
            false => self.catch_up(terms, now),
        }
    }

    /// The block covers the window's own wait, so that polling after it cannot start another.
    pub(super) fn start_block(&mut self, terms: &Terms, now: Micros) {
        if terms.block > 0 && self.blocked_until() <= now {
            self.extra().blocked_until = now + terms.block.max(self.time_to_fit(terms, now));
        }
    }

    /// Whether the cost would fit if no outcome were awaited.
    fn fits_beside_kept(&self, terms: &Terms) -> bool {
        self.kept() <= terms.capacity.saturating_sub(terms.cost)
    }

    /// The weight that must expire before the cost fits.
    #[inline]
    fn excess(&self, terms: &Terms) -> u64 {
        self.used().saturating_sub(terms.capacity.saturating_sub(terms.cost))
    }

    #[inline]
    fn time_to_fit(&self, terms: &Terms, now: Micros) -> Micros {
        match self.excess(terms) {
            0 => 0,
            _ if self.fits_beside_kept(terms) => AWAITED_WAIT,
            excess => self.time_to_free(terms, excess, now),
        }
    }

    #[inline]
    fn time_to_free(&self, terms: &Terms, weight: u64, now: Micros) -> Micros {
        let freed_at = match terms.algorithm {
            Algorithm::Bucket => self.refilled_at(terms.window, weight),
            _ => self.time_of_hit(weight) + terms.window,
        };
        freed_at.saturating_sub(now)
    }

    #[inline]
    pub(super) fn used(&self) -> u64 {
        self.count() + self.extra.as_ref().map_or(0, |extra| extra.older.weight())
    }

    #[inline]
    fn is_empty(&self) -> bool {
        self.count_low == NO_COUNT && self.count() == 0
    }

    /// The weight of the newest hits, or the tokens that a bucket lacks.
    #[inline]
    pub(super) fn count(&self) -> u64 {
        let high = self.extra.as_ref().map_or(0, |extra| u64::from(extra.older.newest_high) << LOW_BITS);
        u64::from(self.count_low.get() - NO_COUNT.get()) | high
    }

    #[inline]
    pub(super) fn set_count(&mut self, count: u64) {
        self.count_low = NO_COUNT | count as u32;
        if count >> LOW_BITS != 0 || self.extra.is_some() {
            self.extra().older.newest_high = (count >> LOW_BITS) as u32;
        }
    }

    #[inline]
    fn blocked_until(&self) -> Micros {
        self.extra.as_ref().map_or(0, |extra| extra.blocked_until)
    }

    #[inline]
    pub(super) fn extra(&mut self) -> &mut Extra {
        #[cold]
        #[inline(never)]
        fn allocate() -> Box<Extra> {
            Box::default()
        }
        self.extra.get_or_insert_with(allocate)
    }
}
