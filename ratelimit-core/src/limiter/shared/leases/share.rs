//! The share of a counter that all instances' leases may hold together.
//!
//! It is a second, short-lived counter in the store, charged with each lease, all or nothing. So it
//! bounds the leases, and it tells a refused call whether any are out, and until when.

use super::{super::super::claim::Claim, LEAST_CAPACITY};
use crate::{
    algorithm::{Terms, Verdict},
    clock::Micros,
    grammar::OnError,
    rule::Policy,
    store::{CounterId, SHARE_MASK, SHARES},
};

/// What a [`question`] may leave on the share. A lease weighs more, since it covers two calls.
const WEIGHT_OF_QUESTION: u64 = 1;

/// The most that leases hold under these terms: a tenth of the allowance.
pub(super) fn of(terms: &Terms) -> u64 {
    (terms.capacity / 10).min(u32::MAX.into())
}

/// The claim of a lease of this weight on the share of `claim`'s counter.
pub(super) fn charge(claim: &Claim, weight: u64) -> Claim {
    let terms = Terms::new(SHARES.algorithm, u32::MAX.into(), SHARES.window);
    Claim {
        counter: CounterId { set: &SHARES, hash: 0 },
        digest: claim.digest ^ SHARE_MASK,
        terms: Terms { capacity: of(&claim.terms), cost: weight, ..terms },
        policy: Policy { on_error: Some(OnError::Open), ..Policy::default() },
        verdict: Verdict::default(),
        ..*claim
    }
}

/// A claim that fits only an empty share. Its verdict has the leases' weight, and the wait until all have
/// lapsed. Its block keeps new ones out until then.
fn question(claim: &Claim) -> Claim {
    let mut question = charge(claim, WEIGHT_OF_QUESTION);
    question.terms = Terms { capacity: WEIGHT_OF_QUESTION, block: 1, shadow: true, ..question.terms };
    question
}

fn fits_without(leased: u64, Claim { terms, verdict, .. }: &Claim) -> bool {
    !verdict.blocked && verdict.used.saturating_sub(leased) + terms.cost <= terms.capacity
}

/// Whether leases could be all that keeps the claim out. Its own `max` does not bound them, since other
/// requests may bring the key a larger one.
fn may_be_kept_out(Claim { terms, verdict, .. }: &Claim) -> bool {
    let is_large_or_passed = terms.capacity >= LEAST_CAPACITY || verdict.used > terms.capacity;
    let at_least = Terms { max: LEAST_CAPACITY, capacity: LEAST_CAPACITY, ..*terms };
    is_large_or_passed && !verdict.blocked && at_least.allow_leases()
}

/// If leases could be all that keeps these claims out, the questions to send along when they are asked again.
pub(in super::super) fn questions(claims: &[Claim]) -> Option<Vec<Claim>> {
    let mut refusing = claims.iter().filter(|claim| claim.refuses()).peekable();
    refusing.peek()?;
    refusing.map(|claim| may_be_kept_out(claim).then(|| question(claim))).collect()
}

/// How long until the leases that keep the claim out have lapsed, or `None` if its refusal is not their doing.
/// It is zero if no question has told.
pub(in super::super) fn time_to_lapse(claim: &Claim, answered: &[Claim]) -> Option<Micros> {
    match answered.iter().find(|question| question.digest == claim.digest ^ SHARE_MASK).map(|it| it.verdict) {
        Some(Verdict { used, wait, .. }) => {
            (used > WEIGHT_OF_QUESTION && fits_without(used, claim)).then(|| wait.min(2 * SHARES.window))
        }
        None => may_be_kept_out(claim).then_some(0),
    }
}
