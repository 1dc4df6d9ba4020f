//! From a rule and a subject to a claim: whether the rule applies, to which counter, with what numbers.

use std::{hint::cold_path, iter, num::NonZero};

use super::{
    Limiter,
    claim::{Claim, PAST_END},
    read_key::read_key,
    steer::Steering,
    subject::Subject,
    witness::SeenKeys,
};
use crate::{
    clock::{Micros, SECOND},
    grammar::{Algorithm, ConfigError, ConfigErrorKind, MAX_AMOUNT, PerRequest},
    key::{Key, Reading},
    observe,
    rule::{Period, Rule, Setting},
    store,
};

/// Why a rule that applies has no claim to put to a store.
pub(super) enum Obstacle {
    /// The cost is beyond the whole allowance.
    NeverFits {
        is_shadow: bool,
    },
    /// An operator has blocked the key, for so much longer.
    Blocked(Micros),
    Misconfigured(Box<ConfigError>),
}

impl From<ConfigError> for Obstacle {
    fn from(error: ConfigError) -> Self {
        Self::Misconfigured(Box::new(error))
    }
}

/// In memory, no awaited hit can be left behind by a dead instance, so none lapses.
pub(super) const HOLD_IN_MEMORY: Micros = 100 * 365 * 86_400 * SECOND;

impl Limiter {
    /// Adds the rule's claim, unless the rule does not apply to the subject. After an obstacle,
    /// the caller takes out whatever was added.
    #[inline(always)]
    pub(super) fn resolve(
        &self,
        rule: &Rule,
        subject: impl Subject,
        claims: &mut Vec<Claim>,
        keys: &mut SeenKeys,
    ) -> Result<(), Obstacle> {
        let (state, mut steered) = (self.0.rules.apply(rule), None);
        let is_steered = state.was_overridden() || self.0.controls.is_used();
        let is_off =
            !self.0.is_enabled || (is_steered && self.steer_rule(rule, &mut steered).changes.enabled == Some(false));
        if is_off || amount(rule, PerRequest::When, subject)? == 0 {
            cold_path();
            return Ok(());
        }
        let mut key = Key::new(Reading::Folded, self.0.ipv6_prefix);
        state.note_values(rule, read_key(&mut key, rule, subject)?);
        let handle = self.handle(rule.set, &key);
        if let Some(steering) = &mut steered {
            self.steer_key(rule, handle, steering);
        }
        let counter = self.counter(rule.set, handle, steered.as_ref().map_or(0, |steering| steering.epoch));
        if self.0.witnesses.is_some() {
            keys.add(rule, &key, counter.0, handle);
        }
        match &steered {
            Some(it) if it.blocked_for > 0 => return Err(Obstacle::Blocked(it.blocked_for)),
            Some(it) if it.changes.enabled == Some(false) => return Ok(()),
            _ if self.is_allowed(&key) => return Ok(()),
            _ => {}
        }
        // Unlike `push`, this makes room first, and so builds the claim in its place.
        claims.extend(iter::once_with(|| Claim::new(rule, counter)));
        let claim = claims.last_mut().expect("a claim was just added");
        let (terms, own_max) = (&mut claim.terms, per_request(rule, PerRequest::Max, subject)?);
        if let Some(max) = own_max {
            terms.set_max(state.checked_allowance(rule, "max", max));
        }
        if let Some(steering) = &steered {
            steering.apply_to(terms, rule, own_max.is_some());
        }
        let never_fits = Obstacle::NeverFits { is_shadow: terms.shadow };
        if let Some(cost) = per_request(rule, PerRequest::Cost, subject)? {
            let Ok(cost) = cost.try_into() else { return Err(never_fits) };
            terms.cost = cost;
        }
        if terms.algorithm == Algorithm::Bucket && terms.capacity > 0 {
            cold_path();
            let own = own_burst(rule, subject)?.map(|burst| state.checked_allowance(rule, "burst", burst));
            terms.capacity = steered.as_ref().unwrap_or(&Steering::NONE).burst(rule, own, terms.max, own_max.is_some());
        }
        self.apply_hold(claim);
        if matches!(rule.set.period, Period::Calendar(_) | Period::Supplied) {
            self.apply_period(rule, subject, claim)?;
        }
        if let Some(wait) = subject.wait() {
            claim.policy.wait_ms = wait.as_millis() as u32;
        }
        if claim.terms.capacity < claim.terms.cost.max(1) {
            cold_path();
            return Err(never_fits);
        }
        if rule.policy.clear_on_success || key.may_have_moved {
            self.complete_claim(rule, subject, &key, claims)?;
        }
        Ok(())
    }

    #[inline]
    fn is_allowed(&self, key: &Key) -> bool {
        let allowed = &self.0.allowed;
        !allowed.is_empty() && key.counted_address().is_some_and(|address| allowed.holds(address))
    }

    /// Replaces a provisional hold. In memory it never lapses. A shared store's slot is renewed, and has none.
    #[inline]
    pub(super) fn apply_hold(&self, claim: &mut Claim) {
        if claim.is_open() {
            cold_path();
            claim.terms.hold = match self.0.shared {
                None => HOLD_IN_MEMORY,
                Some(_) if claim.is_slot() => 0,
                Some(_) => claim.terms.hold,
            };
        }
    }

    /// Gives the claim the end of its period.
    #[cold]
    #[inline(never)]
    pub(super) fn apply_period(&self, rule: &Rule, subject: impl Subject, claim: &mut Claim) -> Result<(), Obstacle> {
        let (clock, is_shared) = (self.0.memory.clock(), self.0.shared.is_some());
        let (date, end) = match &rule.set.period {
            Period::Rolling | Period::InProgress => return Ok(()),
            Period::Calendar(boundaries) => {
                let date = clock.date();
                (date, boundaries.after(date))
            }
            Period::Supplied => (clock.date(), amount(rule, PerRequest::ResetsAt, subject)?.max(1).unsigned_abs()),
        };
        if end <= date {
            self.0.rules.get(rule.set.name_index).past_end_log.call_once(|| observe::past_end(rule.name()));
        }
        // A shared store's clock tells the date. The memory store's goes on when the date is stepped.
        claim.terms.ends_at = match end.saturating_sub(date) {
            0 => PAST_END,
            _ if is_shared => end,
            left => clock.now() + left,
        };
        Ok(())
    }

    /// Gives the last claim its spelling, if a success may clear it. Where format 1 named its counter
    /// otherwise, a second claim follows on that one: its counts still apply, and older instances charge it.
    #[cold]
    #[inline(never)]
    pub(super) fn complete_claim(
        &self,
        rule: &Rule,
        subject: impl Subject,
        key: &Key,
        claims: &mut Vec<Claim>,
    ) -> Result<(), ConfigError> {
        let read = |reading| {
            let mut key = Key::new(reading, self.0.ipv6_prefix);
            read_key(&mut key, rule, subject).map(|_| key)
        };
        let Some(claim) = claims.last_mut() else { return Ok(()) };
        // An address that stands in for the account is shared by strangers.
        if rule.policy.clear_on_success && key.stand_ins == 0 {
            let digest = read(Reading::Verbatim)?.with_bytes(|bytes| store::digest(rule.set, bytes));
            claim.spelling = NonZero::new(digest as u64 | 1);
        }
        let was_in_format_1 = matches!(rule.set.period, Period::Rolling) && !rule.key.is_computed();
        if key.may_have_moved && was_in_format_1 && self.0.shared.is_some() {
            let handle = self.handle(rule.set, &read(Reading::Format1)?);
            let ((counter, digest), claim) =
                (self.counter(rule.set, handle, self.0.controls.of(rule.set).epoch()), *claim);
            claims.extend((digest != claim.digest).then_some(Claim { counter, digest, is_repeat: true, ..claim }));
        }
        Ok(())
    }
}

/// The `burst` that the call brings or the rule computes.
#[inline]
pub(super) fn own_burst(rule: &Rule, subject: impl Subject) -> Result<Option<i64>, Obstacle> {
    match rule.setting(PerRequest::Burst) {
        Setting::Unset | Setting::Fixed(_) => Ok(subject.amount(PerRequest::Burst)),
        _ => amount(rule, PerRequest::Burst, subject).map(Some),
    }
}

/// The number that the call brings or the rule computes. A fixed one within range is in the rule's terms already.
#[inline(always)]
fn per_request(rule: &Rule, option: PerRequest, subject: impl Subject) -> Result<Option<i64>, Obstacle> {
    match rule.setting(option) {
        Setting::Fixed(amount) if (0..=MAX_AMOUNT as i64).contains(amount) => Ok(subject.amount(option)),
        _ => {
            cold_path();
            amount(rule, option, subject).map(Some)
        }
    }
}

#[inline]
fn amount(rule: &Rule, option: PerRequest, subject: impl Subject) -> Result<i64, Obstacle> {
    subject.amount(option).or_else(|| rule.setting(option).get(subject.request())).ok_or_else(needs_request)
}

#[cold]
fn needs_request() -> Obstacle {
    let message = "The rate limit computes an option from a request that this check lacks, or from \
                   another type. A direct call must add `.request(&req)`, or the option itself, as in `.max(..)`.";
    ConfigError::new(message).with_kind(ConfigErrorKind::InvalidRule).into()
}
