//! From a rule and a subject to a claim: whether the rule applies, to which counter, with what numbers.

use std::num::NonZero;

use super::{
    Limiter,
    claim::{Claim, PAST_END},
    read_key::read_key,
    steer::{Counter, Steering},
    subject::Subject,
    witness::SeenKeys,
};
use crate::{
    algorithm::{LEAST_HOLD, Terms, Verdict},
    clock::{Micros, SECOND},
    controls::Override,
    grammar::{Algorithm, ConfigError, ConfigErrorKind, Count, MAX_AMOUNT, PerRequest},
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
        subject: &impl Subject,
        claims: &mut Vec<Claim>,
        keys: &mut SeenKeys,
    ) -> Result<(), Obstacle> {
        let (state, mut steered) = (self.0.rules.apply(rule), None);
        let is_steered = state.was_overridden() || self.0.controls.is_used();
        let is_off =
            !self.0.is_enabled || (is_steered && self.steer_rule(rule, &mut steered).changes.enabled == Some(false));
        if is_off || amount(rule, PerRequest::When, subject)? == 0 {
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
        let steering = match &steered {
            None => &Steering::NONE,
            Some(it) if it.blocked_for > 0 => return Err(Obstacle::Blocked(it.blocked_for)),
            Some(it) if it.changes.enabled == Some(false) => return Ok(()),
            Some(it) => it,
        };
        if key.counted_address().is_some_and(|address| self.0.allowed.holds(address)) {
            return Ok(());
        }
        let never_fits = || Obstacle::NeverFits { is_shadow: steering.changes.shadow.unwrap_or(rule.policy.shadow) };
        let allowance = |option, amount: i64| {
            if amount > MAX_AMOUNT as i64 {
                state.amount_log.call_once(|| observe::out_of_range(rule.name(), option, amount));
            }
            amount.clamp(0, MAX_AMOUNT as i64) as u64
        };
        let max = match (subject.amount(PerRequest::Max), rule.setting(PerRequest::Max)) {
            (None, Setting::Fixed(fixed)) => steering.max(allowance("max", *fixed), false),
            (given, setting) => {
                let own = given.or_else(|| setting.get(subject.request())).ok_or_else(needs_request)?;
                steering.max(allowance("max", own), true)
            }
        };
        let cost = u64::try_from(amount(rule, PerRequest::Cost, subject)?).map_err(|_| never_fits())?;
        let claim = claims.push_mut(self.claim(rule, counter, max, cost, &steering.changes));
        if rule.set.algorithm == Algorithm::Bucket && max > 0 {
            let written = burst(rule, subject)?.map(|burst| allowance("burst", burst));
            claim.terms.capacity = steering.burst(rule, written, max);
        }
        if !matches!(rule.set.period, Period::Rolling) {
            self.apply_period(rule, subject, claim)?;
        }
        if let Some(wait) = subject.wait() {
            claim.policy.wait_ms = wait.as_millis() as u32;
        }
        if claim.terms.capacity < cost.max(1) {
            return Err(never_fits());
        }
        if rule.policy.clear_on_success || key.may_have_moved {
            self.complete_claim(rule, subject, &key, claims)?;
        }
        Ok(())
    }

    /// The claim of `cost` on the key's counter. A `max` of 0 gives a capacity of 0.
    #[inline(always)]
    pub(super) fn claim(
        &self,
        rule: &Rule,
        (counter, digest): Counter,
        max: u64,
        cost: u64,
        changes: &Override,
    ) -> Claim {
        let (Rule { set, policy, .. }, block) = (rule, changes.block.unwrap_or(rule.block));
        let hold = if self.0.shared.is_some() { LEAST_HOLD } else { HOLD_IN_MEMORY };
        let terms = Terms {
            algorithm: set.algorithm,
            window: changes.window.unwrap_or(set.window),
            max: max.max(1),
            capacity: max,
            cost,
            ends_at: 0,
            block,
            hold: if policy.depends_on_outcome() { hold } else { 0 },
            spelling: policy.clear_on_success.into(),
            blocks_on_keep: block > 0 && policy.count != Count::All,
            shadow: changes.shadow.unwrap_or(policy.shadow),
            lease_ms: 0,
        };
        Claim {
            counter,
            digest,
            terms,
            policy: *policy,
            verdict: Verdict::default(),
            is_remote: false,
            is_repeat: false,
            is_refunded: false,
            expired_cost: 0,
            spelling: None,
        }
    }

    /// Gives a slot its hold, or the claim the end of its period.
    #[cold]
    #[inline(never)]
    pub(super) fn apply_period(&self, rule: &Rule, subject: &impl Subject, claim: &mut Claim) -> Result<(), Obstacle> {
        let (clock, is_shared) = (self.0.memory.clock(), self.0.shared.is_some());
        let (date, end) = match &rule.set.period {
            Period::Rolling => return Ok(()),
            Period::InProgress => {
                claim.terms.hold = if is_shared { 0 } else { HOLD_IN_MEMORY };
                return Ok(());
            }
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
        subject: &impl Subject,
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

/// A bucket's size, if it is not `max`.
#[inline]
pub(super) fn burst(rule: &Rule, subject: &impl Subject) -> Result<Option<i64>, Obstacle> {
    match rule.setting(PerRequest::Burst) {
        Setting::Unset => Ok(subject.amount(PerRequest::Burst)),
        _ => amount(rule, PerRequest::Burst, subject).map(Some),
    }
}

#[inline(always)]
fn amount(rule: &Rule, option: PerRequest, subject: &impl Subject) -> Result<i64, Obstacle> {
    subject.amount(option).or_else(|| rule.setting(option).get(subject.request())).ok_or_else(needs_request)
}

#[cold]
fn needs_request() -> Obstacle {
    let message = "The rate limit computes an option from a request that this check lacks, or from \
                   another type. A direct call must add `.request(&req)`, or the option itself, as in `.max(..)`.";
    ConfigError::new(message).with_kind(ConfigErrorKind::InvalidRule).into()
}
