//! Finding the counter that an operator means, by a rule's name and a key's values or handle.

use super::{
    Limiter,
    claim::{Claim, Claims},
    read_key::read_key,
    resolve::own_burst,
    steer::Steering,
    subject::Given,
};
use crate::{
    grammar::{Algorithm, ConfigError, ConfigErrorKind, MAX_AMOUNT, PerRequest},
    key::{Key, KeyHandle, KeyValues, Reading},
    rule::{Period, Rule, allowance},
};

/// One key under one rule.
pub(super) struct Located {
    pub handle: KeyHandle,
    /// Its text, unless that may be secret or only the handle was given.
    pub text: Option<String>,
    /// Claims that cost nothing, on its counters.
    pub claims: Claims,
    /// Its allowance, if that is known.
    pub limit: Option<u64>,
    pub steering: Steering,
}

fn invalid(name: &str, problem: &str) -> ConfigError {
    ConfigError::new(format!("the rule {name:?} {problem}")).with_kind(ConfigErrorKind::InvalidRule)
}

impl Limiter {
    /// The rules of this name on the counters that are in use, the newest first. There is at least one.
    pub(super) fn rules_named(&self, name: &str) -> Result<Vec<Rule>, ConfigError> {
        let mut rules = self.0.rules.named(name)?;
        let set = rules.first().map(|newest| newest.set).ok_or_else(|| {
            invalid(name, "takes its window or time zone at run time and has not been built yet; build it at start-up")
        })?;
        rules.retain(|rule| rule.set.index == set.index);
        Ok(rules)
    }

    /// The rule of this name whose key takes these values, and the key under it.
    pub(super) fn find(&self, name: &str, given: &Given<impl KeyValues>) -> Result<(Rule, Located), ConfigError> {
        let rules = self.rules_named(name)?;
        let mut fitting = rules.iter().filter_map(|rule| Some((rule, self.locate(rule, given).ok()?)));
        match fitting.next() {
            Some((_, first)) if fitting.any(|(_, other)| other.handle != first.handle) => {
                Err(invalid(name, "has keys that read these values as different counters; give each key its own name"))
            }
            Some((rule, located)) => Ok((rule.clone(), located)),
            // If none takes them, the newest says why.
            None => self.locate(&rules[0], given).map(|located| (rules[0].clone(), located)),
        }
    }

    pub(super) fn locate(&self, rule: &Rule, given: &Given<impl KeyValues>) -> Result<Located, ConfigError> {
        let (mut key, subject) = (Key::new(Reading::Folded, self.0.ipv6_prefix), (given, None));
        let has_values = given.values.handle().is_none();
        if has_values {
            read_key(&mut key, rule, subject)?;
        }
        let handle = given.values.handle().unwrap_or_else(|| self.handle(rule.set, &key));
        let mut steering = *self.steer_rule(rule, &mut None);
        self.steer_key(rule, handle, &mut steering);
        let own_max = given.amounts[PerRequest::Max as usize];
        let max = match (own_max, rule.max()) {
            (Some(own), _) => Some(steering.max(allowance(own), true)),
            (None, Some(fixed)) => Some(steering.max(fixed, false)),
            (None, None) => steering.changes.max.filter(|_| steering.has_own_max),
        };
        let limit = match (max, rule.set.algorithm) {
            (Some(max @ 1..), Algorithm::Bucket) => match own_burst(rule, subject).map(|burst| burst.map(allowance)) {
                Ok(own) => Some(steering.burst(rule, own, max, own_max.is_some())),
                Err(_) => steering.changes.burst.filter(|_| steering.has_own_burst),
            },
            _ => max,
        };
        let mut claim = Claim::new(rule, self.counter(rule.set, handle, steering.epoch));
        steering.apply_to(&mut claim.terms, rule, false);
        claim.terms.set_max(max.unwrap_or(MAX_AMOUNT));
        (claim.terms.capacity, claim.terms.cost) = (limit.unwrap_or(MAX_AMOUNT), 0);
        self.apply_hold(&mut claim);
        // Only a request knows its `resets_at`, and reading needs none.
        if rule.set.period != Period::Supplied {
            drop(self.apply_period(rule, subject, &mut claim));
        }
        let mut claims = vec![claim];
        if has_values {
            self.complete_claim(rule, subject, &key, &mut claims)?;
        }
        let text = (has_values && !rule.key.may_be_secret()).then(|| key.parts().text());
        Ok(Located { handle, text, claims: claims.into(), limit, steering })
    }
}
