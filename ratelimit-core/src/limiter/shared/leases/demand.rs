//! How busy a counter is on this instance, and what lease that is worth.

use super::{LIFE, share};
use crate::{
    algorithm::Terms,
    clock::{Micros, SECOND},
};

/// The pace is that of about this long a past. A counter that has no call for as long is forgotten.
const MEMORY: Micros = 2 * SECOND;

/// Fewer calls tell no pace: a page makes a few at once, and then none.
const LEAST_CALLS: f64 = 3.0;

/// A lease is at most this many times what the counter has had, so that a short burst leases little.
const GROWTH: f64 = 4.0;

/// From this many calls in a lease's life, it is made to last that life. For fewer, it is made to be used up,
/// since returning its rest would take one of the few calls that it spares.
const MANY_CALLS: f64 = 8.0;

pub(super) struct Demand {
    /// The weight of the calls from `since` on.
    weight: f64,
    since: Micros,
    latest_call: Micros,
    /// No lease is asked for until then, since one is on its way or was refused.
    held_off_until: Micros,
    /// The counter's weight in use, as the store last told it.
    pub used: u64,
}

/// A lease is granted only if it leaves a quarter of the allowance free.
pub(super) fn leased_up_to(terms: &Terms) -> u64 {
    terms.capacity - terms.capacity / 4
}

impl Demand {
    pub(super) fn new(cost: u64, now: Micros) -> Self {
        Self { weight: cost as f64, since: now, latest_call: now, held_off_until: 0, used: 0 }
    }

    #[inline]
    pub(super) fn add(&mut self, cost: u64, now: Micros) {
        (self.weight, self.latest_call) = (self.weight + cost as f64, now);
    }

    pub(super) fn take_back(&mut self, cost: u64) {
        self.weight -= cost as f64;
    }

    pub(super) fn is_idle(&self, now: Micros) -> bool {
        self.latest_call + MEMORY <= now
    }

    pub(super) fn hold_off(&mut self, now: Micros) {
        self.held_off_until = now + LIFE;
    }

    pub(super) fn granted(&mut self) {
        self.held_off_until = 0;
    }

    /// The weight to charge ahead beside a call under these terms, unless it is too soon to tell.
    pub(super) fn lease_size(&mut self, terms: &Terms, now: Micros) -> Option<u64> {
        let elapsed = now.saturating_sub(self.since).max(1);
        if elapsed > MEMORY {
            (self.weight, self.since) = (self.weight * MEMORY as f64 / elapsed as f64, now - MEMORY);
        }
        if now < self.held_off_until || self.weight < LEAST_CALLS * terms.cost as f64 {
            return None;
        }
        let cost = terms.cost as f64;
        let pace = self.weight / elapsed.min(MEMORY) as f64;
        let expected = pace * terms.usual_lease(LIFE) as f64;
        let wanted = match expected < MANY_CALLS * cost {
            true => 0.8 * expected + 0.2 * cost,
            false => 2.0 * pace * terms.longest_lease(LIFE) as f64,
        };
        let wanted = wanted.min(GROWTH * self.weight) as u64;
        // Several instances fit in the share, and leases shrink as the counter fills.
        let room = (share::of(terms) / 4).min(leased_up_to(terms).saturating_sub(self.used) / 8);
        Some(round_down(wanted.min(room.saturating_sub(terms.cost))))
    }
}

/// Keeps three binary digits. Equal sizes make equal terms, which a store's batch holds only once.
fn round_down(size: u64) -> u64 {
    let dropped = size.max(1).ilog2().saturating_sub(2);
    size >> dropped << dropped
}
