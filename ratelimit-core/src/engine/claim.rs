//! What one request asks of one rule, and the answers that it can get.

use super::Engine;
use crate::{
    algorithm::{Terms, Verdict},
    clock::Micros,
    grammar::{Count, Placeholder},
    key::{Address, Key},
    observe,
    rule::{Policy, Rule, Series},
    store::{self, Spot},
};

/// The counter that a key has under one rule.
#[derive(Clone, Copy, Debug)]
pub struct Counter {
    /// The key's hash in the memory store, or its digest if the store is shared.
    pub(super) id: u128,
    may_be_cleared: bool,
}

/// One rule applied to one request. It holds no raw key value.
#[derive(Clone, Copy, Debug)]
pub struct Claim {
    /// What is asked of the counter.
    pub terms: Terms,
    pub(super) series: &'static Series,
    pub(super) counter: u128,
    pub(super) policy: Policy,
    pub(super) can_fit: bool,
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

    /// Whether the cost is within the whole allowance. If not, no store may see the claim.
    #[inline(always)]
    pub fn can_fit(&self) -> bool {
        self.can_fit
    }

    /// Reports the ruling on a batch of this claim alone.
    #[inline(always)]
    pub fn conclude(&self, ruling: &Ruling) -> Result<(), Refusal> {
        if !ruling.verdict.fits {
            return self.refuse(Some(ruling.verdict.wait));
        }
        observe::admitted(self.series);
        Ok(())
    }

    /// Reports that the claim does not fit for the next `wait`, or ever. A shadow rule passes.
    #[inline(always)]
    pub fn refuse(&self, wait: Option<Micros>) -> Result<(), Refusal> {
        refusal(self.series, self.terms.shadow, wait)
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
        Counter { id: self.identify(rule, key.as_bytes()), may_be_cleared: key.vouches_for_counter() }
    }

    /// The same for a key that is `<ip>` alone, or `<client>` alone with no identity.
    #[inline(always)]
    pub fn counter_of_address(&self, rule: &Rule, address: Address) -> Counter {
        address.with_key_bytes(
            self.ipv6_prefix,
            #[inline(always)]
            |bytes| Counter { id: self.identify(rule, bytes), may_be_cleared: false },
        )
    }

    /// The same for a key that is this text alone, if it is simple and the store is in memory.
    #[inline(always)]
    pub fn counter_of_text(&self, placeholder: &Placeholder, text: &[u8]) -> Option<Counter> {
        let hash =
            if self.is_synchronous() { self.memory.hasher().hash_text(placeholder, text)? } else { return None };
        Some(Counter { id: hash.into(), may_be_cleared: true })
    }

    #[inline(always)]
    fn identify(&self, rule: &Rule, key: &[u8]) -> u128 {
        match self.shared {
            None => self.memory.hasher().hash(key).into(),
            Some(_) => store::digest(rule.series, key),
        }
    }

    /// Applies a rule to a counter. Ask [`Claim::can_fit`] before deciding it.
    ///
    /// The hot path keeps a claim in registers, and so never wraps one in an `Option` or a `Result`.
    #[inline(always)]
    pub fn claim(&self, rule: &Rule, counter: Counter, max: i64, cost: i64) -> Claim {
        let series = rule.series;
        let tuned = self.memory.tuning().get(series);
        let max = tuned.max.unwrap_or(max.clamp(0, u32::MAX.into()) as u32);
        let (terms, can_fit) = rule.terms(max, cost, tuned.shadow.unwrap_or(rule.policy.shadow));
        let policy = Policy { clear_on_success: rule.policy.clear_on_success && counter.may_be_cleared, ..rule.policy };
        Claim { terms, series, counter: counter.id, policy, can_fit }
    }
}

#[cold]
fn refusal(series: &'static Series, shadow: bool, wait: Option<Micros>) -> Result<(), Refusal> {
    observe::refused(series, shadow);
    match wait {
        _ if shadow => Ok(()),
        Some(wait) => Err(Refusal::Exhausted { rule: series.name, wait }),
        None => Err(Refusal::NeverFits { rule: series.name }),
    }
}
