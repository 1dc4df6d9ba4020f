//! The one way from rules to a permit or a refusal: resolve, charge, conclude.

use std::{hint::cold_path, mem, time::Duration};

use super::{
    Answer, Limiter,
    claim::{Claim, Claims},
    permit::Permit,
    refusal::{Reason, Refusal},
    resolve::Obstacle,
    subject::Subject,
    witness::SeenKeys,
};
use crate::{observe, rule::Rule};

/// Whether a call may go on.
pub type Decision<'a> = Result<Permit<'a>, Refusal>;

/// The answer to [`Permit::decide`]. The permit of a pending one goes to [`Permit::join`].
pub type Deciding = Answer<Result<(), Refusal>, Decision<'static>>;

impl Permit<'_> {
    /// Charges each rule for its subject, all or nothing, and adds the hits to this permit. Every other
    /// way to check a rule, from [`Limiter::check`] to an adapter's middleware, comes here.
    ///
    /// The answer is pending only if this very call has to ask a shared store, or to `wait`.
    ///
    /// ```
    /// use ratelimit_core::{Answer, Limiter, Rule, Subject, Value, grammar::Placeholder};
    ///
    /// struct Message { sender: &'static str }
    ///
    /// impl Subject for &Message {
    ///     fn with_value<R>(&self, _: usize, _: &Placeholder, read: impl FnOnce(Value<'_>) -> R) -> R {
    ///         read(Value::Text(self.sender))
    ///     }
    /// }
    ///
    /// let (limiter, _clock) = Limiter::builder().build_for_tests();
    /// let (rule, message) = (Rule::builder("chat").key("<sender>").max(9).window("1m").build()?, Message { sender: "ann" });
    /// let mut permit = limiter.empty_permit();
    /// assert!(matches!(permit.decide([(&rule, &message)]), Answer::Ready(Ok(()))));
    /// assert_eq!(permit.remaining(), Some(8));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[inline]
    pub fn decide<'r, S: Subject>(&mut self, rules: impl IntoIterator<Item = (&'r Rule, S)>) -> Deciding {
        let (limiter, claims) = (&*self.limiter, &mut self.claims);
        let (earlier, mut keys) = (claims.len(), SeenKeys::default());
        for (rule, subject) in rules {
            self.may_be_open |= rule.terms.hold > 0;
            let before = claims.len();
            if let Err(obstacle) = limiter.resolve(rule, subject, claims, &mut keys) {
                cold_path();
                claims.truncate(before);
                if let Some(refusal) = limiter.conclude_obstacle(rule, obstacle, &keys) {
                    claims.truncate(earlier);
                    return Answer::Ready(Err(refusal));
                }
            }
        }
        let answer = limiter.charge(&mut claims[earlier..], &mut keys);
        if !matches!(answer, Answer::Ready(Ok(()))) {
            cold_path();
            claims.truncate(earlier);
        }
        answer
    }
}

impl Limiter {
    #[inline(never)]
    pub(super) fn charge(&self, claims: &mut [Claim], keys: &mut SeenKeys) -> Deciding {
        if claims.iter().any(|claim| claim.policy.wait_ms > 0) {
            return self.charge_or_wait(claims, mem::take(keys));
        }
        match &self.0.shared {
            None => self.0.memory.charge_all(claims),
            Some(shared) if claims.is_empty() || shared.admit_from_leases(claims) => {}
            Some(_) => return self.charge_shared(Claims::from_slice(claims), mem::take(keys)),
        }
        Answer::Ready(self.conclude(claims, keys))
    }

    #[cold]
    #[inline(never)]
    fn charge_shared(&self, mut claims: Claims, keys: SeenKeys) -> Deciding {
        if self.recall_refusals(&mut claims) {
            return Answer::Ready(self.conclude(&claims, &keys));
        }
        let limiter = self.clone();
        Answer::Pending(Box::pin(async move { limiter.permit_for(limiter.ask(claims, &keys).await?, &keys) }))
    }

    /// Concludes a call that was pending.
    pub(super) fn permit_for(&self, claims: Claims, keys: &SeenKeys) -> Decision<'static> {
        self.conclude(&claims, keys)?;
        Ok(Permit::keeping_up(self.clone(), claims))
    }

    /// Logs and measures each verdict, and makes the refusal if there is one.
    #[inline]
    pub(super) fn conclude(&self, claims: &[Claim], keys: &SeenKeys) -> Result<(), Refusal> {
        if claims.iter().any(|claim| !claim.verdict.fits) {
            self.conclude_misfits(claims, keys)?;
        }
        if cfg!(feature = "metrics") || self.0.witnesses.is_some() {
            for claim in claims.iter().filter(|claim| claim.verdict.fits && !claim.is_repeat) {
                claim.counter.set.admissions.count(claim.counter.set.name);
                self.witness_claim(claim, keys);
            }
        }
        Ok(())
    }

    #[cold]
    #[inline(never)]
    fn conclude_misfits(&self, claims: &[Claim], keys: &SeenKeys) -> Result<(), Refusal> {
        let mut last_logged = None;
        for claim @ Claim { counter, terms, .. } in claims.iter().filter(|claim| !claim.verdict.fits) {
            let set = counter.set;
            if last_logged.replace(set.index) != Some(set.index) || !claim.is_repeat {
                observe::refused(set.name, terms.shadow, &self.0.rules.get(set.name_index).refusal_log);
                self.witness_claim(claim, keys);
            }
        }
        longest_refusal(claims).map_or(Ok(()), |longest| Err(Refusal::exhausted(longest, claims)))
    }

    /// Logs and measures a rule that has no claim. A shadow rule refuses only what an operator has blocked.
    #[cold]
    fn conclude_obstacle(&self, rule: &Rule, obstacle: Obstacle, keys: &SeenKeys) -> Option<Refusal> {
        let state = self.0.rules.get(rule.set.name_index);
        let refused = |is_shadow, reason, wait| {
            observe::refused(rule.name(), is_shadow, &state.refusal_log);
            (Refusal::new(rule.name(), reason, wait), is_shadow)
        };
        let (refusal, is_shadow) = match obstacle {
            Obstacle::NeverFits { is_shadow } => refused(is_shadow, Reason::NeverFits, None),
            Obstacle::Blocked(wait) => refused(false, Reason::Exhausted, Some(Duration::from_micros(wait))),
            Obstacle::Misconfigured(cause) => {
                state.mistake_log.call_once(|| observe::mistake(rule.name(), &cause));
                (
                    Refusal::misconfigured(rule.name(), *cause),
                    self.override_of(rule).shadow.unwrap_or(rule.policy.shadow),
                )
            }
        };
        self.witness_refusal(rule.set, &refusal, is_shadow, keys);
        (!is_shadow).then_some(refusal)
    }
}

/// The first of the refusing claims with the longest wait.
pub(super) fn longest_refusal(claims: &[Claim]) -> Option<&Claim> {
    claims.iter().rev().filter(|claim| claim.refuses()).max_by_key(|claim| claim.wait())
}
