//! The direct call.

use std::{
    any::Any,
    fmt,
    pin::Pin,
    task::{Context, Poll, ready},
    time::{Duration, SystemTime},
};

use super::{
    Answer, Limiter, Pending,
    decide::{Deciding, Decision},
    permit::Permit,
    refusal::Refusal,
    subject::{Given, OwnedValues},
};
use crate::{
    grammar::{ConfigError, PerRequest, check_wait},
    key::KeyValues,
    rule::{Amount, Rule, Span, moment},
};

impl Limiter {
    /// Charges a rule when the result is awaited, and gives a [`Permit`] or a [`Refusal`].
    ///
    /// `values` has one value for each placeholder of the rule's key, and they are folded as the
    /// placeholders say. The future is `Send`, and needs a Tokio runtime only for a shared store or to `wait`.
    #[inline]
    pub fn check<'l, 'r, V: KeyValues>(&'l self, rule: &'r Rule, values: V) -> Check<'l, 'r, V> {
        Check { limiter: self, rule, given: Given::new(values), all: Vec::new(), wait: None, pending: None }
    }
}

/// A direct call that has not been decided yet. See [`Limiter::check`].
#[must_use = "nothing is checked or charged until this is awaited"]
pub struct Check<'l, 'r, V> {
    limiter: &'l Limiter,
    rule: &'r Rule,
    given: Given<V>,
    /// Takes the place of `rule` and `given` once there are several rules, or computed values.
    all: Vec<(&'r Rule, Given<OwnedValues>)>,
    wait: Option<Duration>,
    pending: Option<Pending<Decision<'static>>>,
}

impl<'r, V: KeyValues> Check<'_, 'r, V> {
    /// Adds a rule, to be charged all or nothing with the others. The options that follow are its own.
    pub fn and(mut self, rule: &'r Rule, values: impl KeyValues) -> Self {
        self.own_values().push((rule, Given::new(values).to_owned()));
        self
    }

    /// This call's allowance, in place of the rule's `max` or `concurrent`.
    pub fn max(self, max: impl Amount) -> Self {
        self.set(PerRequest::Max, max.amount())
    }

    /// This call's weight, in place of the rule's.
    pub fn cost(self, cost: impl Amount) -> Self {
        self.set(PerRequest::Cost, cost.amount())
    }

    /// This call's `burst`, if the rule is a bucket.
    pub fn burst(self, burst: impl Amount) -> Self {
        self.set(PerRequest::Burst, burst.amount())
    }

    /// The end of this call's period, if the rule has `resets_at`.
    pub fn resets_at(self, end: impl Into<SystemTime>) -> Self {
        self.set(PerRequest::ResetsAt, moment(end))
    }

    /// Holds the call if all its rules can fit within this time, in place of their own `wait`.
    /// A span that is not from 1 ms to a day makes the call [`Misconfigured`](crate::Reason::Misconfigured).
    pub fn wait(mut self, wait: impl Span) -> Self {
        match wait.span("wait").and_then(|wait| check_wait(wait).map(|_| wait)) {
            Ok(wait) => self.wait = Some(wait),
            Err(error) => self.fail(error),
        }
        self
    }

    /// What the closures of the rules so far are called with. They run now, so the future stays `Send`.
    /// A closure for the key runs only if the values are `()`.
    pub fn request(mut self, request: &impl Any) -> Self {
        if self.rule.key_from.is_some() {
            self.own_values();
        }
        if self.all.is_empty() {
            compute_amounts(self.rule, &mut self.given.amounts, request);
        }
        for (rule, Given { values: OwnedValues(values), amounts }) in &mut self.all {
            compute_amounts(rule, amounts, request);
            let applies = amounts[PerRequest::When as usize] != Some(0);
            if let Some(key_from) = rule.key_from.as_ref().filter(|_| applies && values.is_empty()) {
                (key_from.compute)(request, &mut |value| values.push(value.into()));
            }
        }
        self
    }

    #[inline]
    fn set(mut self, option: PerRequest, amount: i64) -> Self {
        self.all.last_mut().map_or(&mut self.given.amounts, |(_, given)| &mut given.amounts)[option as usize] =
            Some(amount);
        self
    }

    fn own_values(&mut self) -> &mut Vec<(&'r Rule, Given<OwnedValues>)> {
        if self.all.is_empty() {
            self.all.push((self.rule, self.given.to_owned()));
        }
        &mut self.all
    }

    #[cold]
    fn fail(&mut self, error: ConfigError) {
        self.pending = Some(Box::pin(std::future::ready(Err(Refusal::misconfigured(self.rule.name(), error)))));
    }

    #[inline(never)]
    fn decide_all(&self, permit: &mut Permit<'_>) -> Deciding {
        permit.decide(self.all.iter().map(|(rule, given)| (*rule, (given, self.wait))))
    }
}

fn compute_amounts(rule: &Rule, amounts: &mut [Option<i64>; 5], request: &dyn Any) {
    for option in PerRequest::ALL {
        let (setting, applies) = (rule.setting(option), amounts[PerRequest::When as usize] != Some(0));
        if applies && amounts[option as usize].is_none() && setting.fixed().is_none() {
            amounts[option as usize] = setting.get(request);
        }
    }
}

// The values are only ever borrowed, never pinned.
impl<V> Unpin for Check<'_, '_, V> {}

impl<'l, V: KeyValues> Future for Check<'l, '_, V> {
    type Output = Decision<'l>;

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Decision<'l>> {
        let this = self.get_mut();
        let mut permit = this.limiter.empty_permit();
        if this.pending.is_none() {
            let answer = match this.all[..] {
                [] => permit.decide([(this.rule, (&this.given, this.wait))]),
                _ => this.decide_all(&mut permit),
            };
            match answer {
                Answer::Ready(result) => result?,
                Answer::Pending(pending) => this.pending = Some(pending),
            }
        }
        if let Some(pending) = &mut this.pending {
            permit = ready!(pending.as_mut().poll(context))?;
        }
        if this.all.len() > 1 {
            permit.extra.get_or_insert_default().first_rule = Some(this.rule.name());
        }
        Poll::Ready(Ok(permit))
    }
}

impl<V> fmt::Debug for Check<'_, '_, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Check").field("rule", &self.rule.name()).finish_non_exhaustive()
    }
}
