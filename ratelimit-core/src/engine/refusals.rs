//! Recent refusals from a shared store, so that a flood costs the store little.

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::Claim;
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
}

impl Remembered {
    fn is_fresh(&self, now: Micros) -> bool {
        now < self.asked_at + self.verdict.wait.min(LONGEST)
    }
}

pub(super) struct Refusals {
    clock: &'static Clock,
    sets: Box<[Mutex<Vec<Remembered>>]>,
}

impl Refusals {
    pub(super) fn new() -> Self {
        Self { clock: Clock::monotonic(), sets: (0..SETS).map(|_| Mutex::default()).collect() }
    }

    pub(super) fn now(&self) -> Micros {
        self.clock.now()
    }

    /// The claims that are known to be refused, if there are any.
    pub(super) fn recall<'a>(&self, claims: &'a [Claim]) -> Option<SmallVec<[(&'a Claim, Verdict); 2]>> {
        let recall = |claim: &'a Claim| {
            let set = self.set(claim.counter).lock();
            let known = set.iter().find(|known| known.counter == claim.counter && known.terms == claim.terms)?;
            let now = self.now();
            // Ages from the answer and expires from the question: both err on the safe side.
            let aged = |span: Micros| span.saturating_sub(now.saturating_sub(known.answered_at));
            let verdict = Verdict { reset: aged(known.verdict.reset), wait: aged(known.verdict.wait), ..known.verdict };
            known.is_fresh(now).then_some((claim, verdict))
        };
        Some(claims.iter().filter_map(recall).collect::<SmallVec<_>>()).filter(|refusing| !refusing.is_empty())
    }

    pub(super) fn remember(&self, claims: &[Claim], verdicts: &[Verdict], asked_at: Micros) {
        for (claim, &verdict) in claims.iter().zip(verdicts) {
            // A counter charged twice in one batch may have had room for either charge alone.
            let is_alone = || claims.iter().filter(|other| other.counter == claim.counter).count() == 1;
            if verdict.fits || claim.terms.shadow || claim.depends_on_outcome() || !is_alone() {
                continue;
            }
            let (counter, terms, now) = (claim.counter, claim.terms, self.now());
            let mut set = self.set(counter).lock();
            set.retain(|known| known.is_fresh(now) && (known.counter, known.terms) != (counter, terms));
            if set.len() < PLACES_PER_SET {
                set.push(Remembered { counter, terms, verdict, asked_at, answered_at: now });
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
