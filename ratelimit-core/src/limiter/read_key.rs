//! From a subject's values to a rule's key.

use std::hint::cold_path;

use super::subject::Subject;
use crate::{
    grammar::{ConfigError, ConfigErrorKind, Placeholder},
    key::{BadValue, Key, Value},
    rule::Rule,
};

/// Fills `key` with one value for each of the rule's placeholders. Returns a bit for each that had none.
#[inline]
pub(super) fn read_key<S: Subject>(key: &mut Key, rule: &Rule, subject: S) -> Result<u16, ConfigError> {
    let (placeholders, mut missing) = (rule.key.placeholders(), 0);
    if rule.key.is_computed() {
        return read_computed_key(key, rule, subject);
    }
    if let Some(given) = subject.value_count().filter(|given| *given != placeholders.len()) {
        return Err(wrong_count(rule, given));
    }
    for (position, placeholder) in placeholders.iter().enumerate() {
        let stand_ins = key.stand_ins;
        if let Err(fault) = subject.with_value(position, placeholder, |value| key.push(placeholder, value)) {
            let address = subject.address().ok_or_else(|| bad_value(rule, placeholder, fault, S::ADVICE_IF_MISSING))?;
            key.push_stand_in(address);
        }
        if key.stand_ins != stand_ins {
            cold_path();
            missing |= 1 << position;
        }
    }
    Ok(missing)
}

#[cold]
#[inline(never)]
fn read_computed_key<S: Subject>(key: &mut Key, rule: &Rule, subject: S) -> Result<u16, ConfigError> {
    let (placeholder, mut count, mut result) = (&rule.key.placeholders()[0], 0, Ok(()));
    let mut push = |value: Value<'_>| {
        count += 1;
        match (key.push(placeholder, value), subject.address()) {
            (Ok(()), _) => {}
            (Err(_), Some(address)) => key.push_stand_in(address),
            (Err(fault), None) => result = Err(bad_value(rule, placeholder, fault, S::ADVICE_IF_MISSING)),
        }
    };
    if !subject.each_computed_value(&mut push)
        && let Some(key_from) = &rule.key_from
    {
        (key_from.compute)(subject.request(), &mut push);
    }
    if count == 0 {
        let problem = "its key is computed, and got no value; pass the values, or add `.request(&req)`";
        return Err(
            ConfigError::new(format!("rule {:?}: {problem}", rule.name())).with_kind(ConfigErrorKind::InvalidKeyValues)
        );
    }
    result.map(|()| u16::from(key.stand_ins > 0))
}

#[cold]
fn wrong_count(rule: &Rule, given: usize) -> ConfigError {
    let (name, key, wanted) = (rule.name(), rule.key.as_str(), rule.key.placeholders().len());
    ConfigError::new(format!(
        "rule {name:?}: the key {key:?} takes {wanted} value(s), not {given}; pass one for each placeholder"
    ))
    .with_kind(ConfigErrorKind::InvalidKeyValues)
}

#[cold]
fn bad_value(rule: &Rule, placeholder: &Placeholder, fault: BadValue, advice_if_missing: &str) -> ConfigError {
    let (problem, advice) = match fault {
        BadValue::Missing => ("is missing or empty", advice_if_missing),
        BadValue::NotAnAddress => ("is not an IP address", "pass an `IpAddr`, or its text without a port"),
        BadValue::Ambiguous => ("could be an address or a user", "pass an `IpAddr` or an `Identity`"),
    };
    ConfigError::new(format!("rule {:?}: the value for `{placeholder}` {problem}; {advice}", rule.name()))
        .with_kind(ConfigErrorKind::InvalidKeyValues)
}
