//! Recent refusals from a shared store, so that a flood costs the store little.

use parking_lot::Mutex;

use super::super::claim::Claim;
use crate::{
    algorithm::{Terms, Verdict},
    clock::{Clock, Micros, SECOND},
};

/// A counter has one set of places. Crowding a set only sends more calls to the store.
const SETS: usize = 1024;
const PLACES_PER_SET: usize = 16;

/// Also the longest that another instance's reset or refund can go unnoticed.
const LONGEST: Micros = SECOND;

struct Remembered {
    counter: u128,
    terms: Terms,
    verdict: Verdict,
    asked_at: Micros,
    answered_at: Micros,
    fresh_until: Micros,
}

pub(super) struct Refusals {
    clock: Clock,
    sets: Box<[Mutex<Vec<Remembered>>]>,
}

impl Refusals {
    pub(super) fn new(clock: Clock) -> Self {
        Self { clock, sets: (0..SETS).map(|_| Mutex::default()).collect() }
    }

    pub(super) fn now(&self) -> Micros {
        self.clock.now()
    }

    /// Gives the claim its verdict if it is known to be refused, and returns whether it is.
    /// A refusal that was asked for while the claim waited is its answer too, however short-lived.
    pub(super) fn recall(&self, claim: &mut Claim, waiting_since: Option<Micros>) -> bool {
        let set = self.set(claim.digest).lock();
        let known = set.iter().find(|known| known.counter == claim.digest && known.terms == claim.terms);
        let Some((known, now)) = known.map(|known| (known, self.clock.now())) else { return false };
        claim.is_remote = now < known.fresh_until || waiting_since.is_some_and(|since| since < known.asked_at);
        // A wait ages from the answer, and the memory of it from the question: both err on the safe side.
        let aged = |span: Micros| span.saturating_sub(now.saturating_sub(known.answered_at));
        claim.verdict = Verdict { reset: aged(known.verdict.reset), wait: aged(known.verdict.wait), ..known.verdict };
        claim.is_remote
    }

    pub(super) fn remember(&self, claims: &[Claim], asked_at: Micros, is_sure: impl Fn(&Claim) -> bool) {
        for claim @ &Claim { digest: counter, terms, verdict, .. } in claims {
            // A counter charged twice in one batch may have had room for either charge alone.
            let is_alone = || claims.iter().filter(|other| other.digest == counter).count() == 1;
            let fresh_until = asked_at + if claim.may_fit_any_moment() { 0 } else { verdict.wait.min(LONGEST) };
            if verdict.fits || terms.shadow || !is_alone() || !is_sure(claim) {
                continue;
            }
            let (mut set, now) = (self.set(counter).lock(), self.clock.now());
            set.retain(|known| now < known.fresh_until && (known.counter, known.terms) != (counter, terms));
            if set.len() < PLACES_PER_SET {
                set.push(Remembered { counter, terms, verdict, asked_at, answered_at: now, fresh_until });
            }
        }
    }

    pub(super) fn forget(&self, counter: u128) {
        self.set(counter).lock().retain(|known| known.counter != counter);
    }

    fn set(&self, counter: u128) -> &Mutex<Vec<Remembered>> {
        &self.sets[counter as usize % SETS]
    }
}
