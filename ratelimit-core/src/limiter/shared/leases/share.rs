//! The share of a counter that all instances' leases may hold together.
//!
//! It is a second, short-lived counter in the store, charged with each lease, all or nothing. So it
//! bounds the leases, and it tells a refused call whether any are out, and until when.

use super::{super::super::claim::Claim, LIFE};
use crate::{
    algorithm::{Terms, Verdict},
    clock::Micros,
    grammar::{Algorithm, OnError},
    observe::Admissions,
    rule::{CounterSet, Period, Policy},
    store::CounterId,
};

/// How long after a lease's end its rest may take to reach the store.
const TIME_TO_RETURN: Micros = 100_000;

/// No rule can have this name, which is not trimmed.
static SHARES: CounterSet = CounterSet {
    name: " leases",
    algorithm: Algorithm::Sliding,
    window: LIFE + TIME_TO_RETURN,
    period: Period::Rolling,
    index: 0,
    name_index: 0,
    admissions: Admissions::new(),
};

/// What turns a counter's digest into its share's: the bytes of "leases", clear of those that an epoch changes.
const DIGEST_MASK: u128 = 0x6c65_6173_6573 << 80;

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
        digest: claim.digest ^ DIGEST_MASK,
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

/// If leases could be all that keeps these claims out, the questions to send along when they are asked again.
pub(in super::super) fn may_be_kept_out(claims: &[Claim]) -> Option<Vec<Claim>> {
    let mut refusing = claims.iter().filter(|claim| claim.refuses()).peekable();
    refusing.peek()?;
    refusing.map(|it| (it.terms.allow_leases() && fits_without(of(&it.terms), it)).then(|| question(it))).collect()
}

/// How long until the leases that keep these claims out have lapsed, or `None` if that would not let them in.
/// It is zero for a claim that no question was asked about.
pub(in super::super) fn time_to_lapse(claims: &[Claim], questions: &[Claim]) -> Option<Micros> {
    claims.iter().filter(|claim| claim.refuses()).try_fold(0, |longest, claim| {
        let answer = questions.iter().find(|question| question.digest == claim.digest ^ DIGEST_MASK);
        let Some(Verdict { used, wait, .. }) = answer.map(|question| question.verdict) else { return Some(longest) };
        (used > WEIGHT_OF_QUESTION && fits_without(used, claim)).then(|| longest.max(wait.min(2 * SHARES.window)))
    })
}
