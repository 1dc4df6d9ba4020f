//! What an operator does to a running limiter, and keys made from values given in a call.

use std::time::Duration;

use super::{Claim, Engine, Overrides, claim::Origin};
use crate::{
    algorithm::{Settlement, Verdict},
    bail,
    grammar::ConfigError,
    key::{BadValue, Key, KeyValues},
    rule::{self, Rule, RuleInfo},
    store::StoreError,
};

/// Enough random counters to reach every node of a small cluster.
const HEALTH_CHECK_COUNTERS: usize = 24;

/// One counter at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Usage {
    /// The allowance in use.
    pub used: u32,
    /// The whole allowance, or `None` if each request brings its own.
    pub limit: Option<u32>,
    /// What is left of `limit`. It is zero during a block.
    pub remaining: Option<u32>,
    /// The time until more allowance returns.
    pub reset: Duration,
    /// Whether a block is in force.
    pub blocked: bool,
}

impl Usage {
    #[doc(hidden)]
    pub fn new(verdict: &Verdict, limit: Option<u32>) -> Self {
        Self {
            used: verdict.used,
            limit,
            remaining: limit.map(|limit| verdict.remaining(limit)),
            reset: Duration::from_micros(verdict.reset),
            blocked: verdict.blocked,
        }
    }
}

impl Engine {
    /// Fills `key` with one value for each of the rule's placeholders.
    #[inline(always)]
    pub fn fill(&self, key: &mut Key, rule: &Rule, values: &impl KeyValues) -> Result<(), ConfigError> {
        let (placeholders, values) = (rule.key.placeholders(), values.values());
        if placeholders.len() != values.len() {
            return Err(wrong_count(rule, values.len()));
        }
        for (position, (placeholder, value)) in placeholders.iter().zip(values).enumerate() {
            key.push(placeholder, value).map_err(|fault| bad_value(rule, position, fault))?;
        }
        Ok(())
    }

    /// A free claim on the counter that these values have under the named rule, and its limit.
    pub fn locate(&self, name: &str, values: &impl KeyValues) -> Result<(Claim, Option<u32>), ConfigError> {
        let mut found: Option<(Claim, Option<u32>)> = None;
        let mut first_error = None;
        for rule in rule::rules_named(name)? {
            let mut key = self.key();
            if let Err(error) = self.fill(&mut key, &rule, values) {
                first_error.get_or_insert(error);
                continue;
            }
            let max = self.max_of(&rule);
            let claim = self.claim(&rule, self.counter(&rule, &key), max.unwrap_or(u32::MAX).into(), 0);
            if found.get_or_insert((claim, max.map(|_| claim.terms.capacity))).0.counter != claim.counter {
                bail!(
                    "the rules named {name:?} read these values as different counters; give the rules the same key, or different names"
                );
            }
        }
        found.ok_or_else(|| first_error.unwrap_or_else(|| ConfigError::new(format!("no rule is named {name:?}"))))
    }

    /// Reads a counter that [`locate`](Self::locate) found.
    pub async fn peek(&self, claim: &Claim) -> Result<Verdict, StoreError> {
        match &self.shared {
            Some(shared) => Ok(shared.charge(&[*claim]).await?[0]),
            None => Ok(self.memory.charge_one(claim.spot(), &claim.terms)),
        }
    }

    /// Empties a counter that [`locate`](Self::locate) found.
    pub async fn reset(&self, claim: &Claim) -> Result<(), StoreError> {
        self.settle_claim(claim, Origin::Shared, Settlement::Clear).await.map(drop)
    }

    /// Whether the store takes charges within the deadline.
    pub async fn health(&self) -> Result<(), StoreError> {
        match &self.shared {
            Some(shared) => shared.probe(HEALTH_CHECK_COUNTERS).await,
            None => Ok(()),
        }
    }

    /// Replaces all overrides, or on an error, none.
    pub fn set_overrides(&self, overrides: &Overrides) -> Result<(), ConfigError> {
        self.memory.tuning().replace(overrides)
    }

    /// Every known rule, by name.
    pub fn rules(&self) -> Vec<RuleInfo> {
        let describe = |rule: &Rule| RuleInfo {
            name: rule.name(),
            key: rule.key.as_str(),
            max: self.max_of(rule),
            window: rule.window(),
            algorithm: rule.algorithm().as_str(),
            shadow: self.is_shadow(rule),
            enabled: self.is_enabled(rule),
            file: rule.location.file,
            line: rule.location.line,
        };
        rule::known_rules().iter().map(describe).collect()
    }

    fn max_of(&self, rule: &Rule) -> Option<u32> {
        self.memory.tuning().get(rule.series).max.or(rule.max.fixed())
    }
}

#[cold]
fn wrong_count(rule: &Rule, given: usize) -> ConfigError {
    let (name, key, wanted) = (rule.name(), rule.key.as_str(), rule.key.placeholders().len());
    ConfigError::new(format!(
        "rule {name:?}: the key {key:?} takes {wanted} value(s), not {given}; pass one for each placeholder"
    ))
}

#[cold]
fn bad_value(rule: &Rule, position: usize, fault: BadValue) -> ConfigError {
    let problem = match fault {
        BadValue::Missing => "is missing or empty; pass a value, or the client's address in its place",
        BadValue::NotAnAddress => "is not an IP address; pass an `IpAddr`, or its text without a port",
        BadValue::Ambiguous => "could be an address or a user; pass an `IpAddr` or an `Identity`",
    };
    ConfigError::new(format!("rule {:?}: the value for `{}` {problem}", rule.name(), rule.key.placeholders()[position]))
}
