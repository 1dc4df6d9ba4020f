//! What one request asks of one rule, and the answers that it can get.

use super::Engine;
use crate::{
    algorithm::{Terms, Verdict},
    clock::Micros,
    grammar::Count,
    key::Key,
    observe,
    rule::{Policy, Rule, Series},
    store::{self, Spot},
};

/// A key's hash in the memory store, or its digest if the store is shared.
#[derive(Clone, Copy, Debug)]
pub struct Counter(u128);

/// One rule applied to one request. It holds no raw key value.
#[derive(Clone, Copy, Debug)]
pub struct Claim {
    /// What is asked of the counter.
    pub terms: Terms,
    pub(super) series: &'static Series,
    pub(super) counter: u128,
    pub(super) policy: Policy,
}

/// A counter's answer to a [`Claim`].
#[derive(Clone, Copy, Debug)]
pub struct Ruling {
    /// The answer.
    pub verdict: Verdict,
    pub(super) origin: Origin,
}

/// The store that gave a receipt, and so the only one that may take it back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Origin {
    Memory,
    Shared,
    Fallback,
}

/// Why a request may not go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "`rule` is the refusing rule's name")]
pub enum Refusal {
    /// The allowance is used up for the next `wait`.
    Exhausted { rule: &'static str, wait: Micros },
    /// The cost is beyond the whole allowance, so no wait would help.
    NeverFits { rule: &'static str },
    /// The store is down and the rule is `on_error = "closed"`.
    Unavailable { rule: &'static str },
}

impl Claim {
    /// The name of the claim's rule.
    #[inline]
    pub fn rule_name(&self) -> &'static str {
        self.series.name
    }

    /// Whether the rule shows in the limit headers.
    #[inline]
    pub fn shows_in_headers(&self) -> bool {
        self.policy.headers && !self.terms.shadow
    }

    /// Whether the request's outcome can change the counter.
    #[inline]
    pub fn depends_on_outcome(&self) -> bool {
        self.policy.depends_on_outcome()
    }

    /// Whether a later rule's refusal takes this charge back.
    #[inline]
    pub fn is_refunded_on_refusal(&self) -> bool {
        self.policy.count != Count::All
    }

    #[inline]
    pub(super) fn spot(&self) -> Spot {
        Spot { series: self.series, hash: self.counter as u64 }
    }

    /// Reports that the claim does not fit. Only a shadow rule gives no refusal.
    pub(super) fn refusal(&self, wait: Option<Micros>) -> Option<Refusal> {
        observe::refused(self.series, self.terms.shadow);
        let rule = self.series.name;
        (!self.terms.shadow)
            .then_some(wait.map_or(Refusal::NeverFits { rule }, |wait| Refusal::Exhausted { rule, wait }))
    }
}

impl Engine {
    /// Whether the rule applies at all, so that its key is worth reading.
    #[inline]
    pub fn is_enabled(&self, rule: &Rule) -> bool {
        self.enabled && self.memory.tuning().get(rule.series).enabled != Some(false)
    }

    /// Whether the rule counts without refusing.
    pub fn is_shadow(&self, rule: &Rule) -> bool {
        self.memory.tuning().get(rule.series).shadow.unwrap_or(rule.policy.shadow)
    }

    /// The counter that a key has under a rule.
    #[inline(always)]
    pub fn counter(&self, rule: &Rule, key: &Key) -> Counter {
        Counter(match self.shared {
            None => self.memory.hash(key.as_bytes()).into(),
            Some(_) => store::digest(rule.series, key.as_bytes()),
        })
    }

    /// Applies a rule to a counter. There is no claim if a shadow rule's cost can never fit.
    #[inline(always)]
    pub fn claim(&self, rule: &Rule, counter: Counter, max: i64, cost: i64) -> Result<Option<Claim>, Refusal> {
        let mut claim = self.reading(rule, counter, max);
        match u32::try_from(cost) {
            Ok(cost) if cost <= claim.terms.capacity => {
                claim.terms.cost = cost;
                Ok(Some(claim))
            }
            _ => claim.refusal(None).map_or(Ok(None), Err),
        }
    }

    /// A claim that costs nothing.
    #[inline(always)]
    pub(super) fn reading(&self, rule: &Rule, Counter(counter): Counter, max: i64) -> Claim {
        let series = rule.series;
        let tuned = self.memory.tuning().get(series);
        let max = tuned.max.unwrap_or(max.clamp(0, u32::MAX.into()) as u32);
        let terms = Terms {
            algorithm: series.algorithm,
            window: series.window,
            max: max.max(1),
            capacity: if max == 0 { 0 } else { rule.burst.unwrap_or(max) },
            cost: 0,
            block: rule.block,
            blocks_on_keep: rule.block > 0 && rule.policy.count != Count::All,
            shadow: tuned.shadow.unwrap_or(rule.policy.shadow),
        };
        Claim { terms, series, counter, policy: rule.policy }
    }
}
