//! An operator's calls that reach every instance.

use std::{collections::BTreeMap, time::Duration};

use super::{Limiter, locate::Located, peek::OperationError, subject::Given};
use crate::{
    activity::{Activity, RefusedKey},
    clock::micros,
    controls::{Control, KeyControl, MOST_KEY_CONTROLS, Override, Overrides},
    grammar::ConfigError,
    key::{KeyHandle, KeyValues},
    rule::{Rule, Span},
    store::{StoreError, StoreErrorKind},
};

impl Limiter {
    /// Refuses one key on every instance for `span`, even under a shadow rule. [`reset`](Self::reset) lifts it.
    /// `values` are as for [`peek`](Self::peek), or a [`KeyHandle`].
    ///
    /// # Errors
    ///
    /// If no rule has the name, the values do not fit its key, the span is invalid, 100,000 keys are
    /// blocked already, or the store does not take the control.
    pub async fn block(&self, rule: &str, values: impl KeyValues, span: impl Span) -> Result<(), OperationError> {
        self.control_key(rule, Given::new(values), None, span.span("span")?).await
    }

    /// Gives one key its own override on every instance for `span`. Its `max` and `burst` replace any
    /// other, even one that each request brings.
    ///
    /// # Errors
    ///
    /// As for [`block`](Self::block), if the rule cannot take the changes, and for `enabled(true)`.
    pub async fn override_key(
        &self,
        rule: &str,
        values: impl KeyValues,
        changes: Override,
        span: impl Span,
    ) -> Result<(), OperationError> {
        if changes == Override::new() {
            return Err(ConfigError::new("the override changes nothing; give it a `max`, say").into());
        }
        if changes.enabled == Some(true) {
            let message = "a rule that is off reads no key, so one key cannot be `enabled`; to limit only some keys, override the rule with `shadow = true` and those keys with `shadow = false`";
            return Err(ConfigError::new(message).into());
        }
        self.control_key(rule, Given::new(values), Some(changes), span.span("span")?).await
    }

    /// Ends one key's override on every instance.
    ///
    /// # Errors
    ///
    /// If no rule has the name, the values do not fit its key, or the store does not take the control.
    pub async fn remove_key_override(&self, rule: &str, values: impl KeyValues) -> Result<(), OperationError> {
        let given = Given::new(values);
        let (rule, located) = self.find(rule, &given)?;
        Ok(self.end_control(&rule, located.handle, Some(Override::new())).await?)
    }

    /// The override that one key has now, if any.
    ///
    /// # Errors
    ///
    /// If no rule has the name, or the values do not fit its key.
    pub fn key_override(&self, rule: &str, values: impl KeyValues) -> Result<Option<Override>, ConfigError> {
        let given = Given::new(values);
        let (rule, located) = self.find(rule, &given)?;
        Ok(self.0.controls.read_key(rule.set, located.handle, |_, own| own.copied()).flatten())
    }

    /// The blocks and overrides on a rule's keys, as this instance knows them. Those that end last come first.
    ///
    /// # Errors
    ///
    /// If no rule has the name, or this instance has never been able to read the controls.
    pub fn key_controls(&self, rule: &str) -> Result<Vec<KeyControl>, OperationError> {
        let set = self.rules_named(rule)?[0].set;
        if self.0.fleet.as_ref().is_some_and(|fleet| !fleet.has_loaded()) {
            return Err(
                StoreError::new("this instance has not been able to read the controls yet, and applies none").into()
            );
        }
        let (mut controls, counters) = (self.0.controls.keys_of(self.0.controls.of(set)), set.to_string());
        controls.retain(|control| control.counters == counters);
        controls.sort_unstable_by_key(|control| (std::cmp::Reverse(control.until_ms), control.handle));
        Ok(controls)
    }

    /// Overrides the named rules on every instance, over what [`set_overrides`](Self::set_overrides) says.
    /// Each replaces what was published for its rule, and an empty one withdraws it. Other rules stay as they are.
    ///
    /// # Errors
    ///
    /// As for `set_overrides`, and if the store does not take the controls.
    pub async fn publish_overrides(&self, overrides: &Overrides) -> Result<(), OperationError> {
        self.0.rules.check_overrides(overrides)?;
        let control = |(rule, changes): (&String, &Override)| Control::Published {
            rule: rule.trim().to_owned(),
            changes: *changes,
        };
        Ok(self.publish(overrides.0.iter().map(control).collect()).await?)
    }

    /// Empties every counter of a rule on every instance, without scanning the store. Operators' blocks stay.
    ///
    /// # Errors
    ///
    /// If no rule has the name, or the store does not take the control.
    pub async fn reset_all(&self, rule: &str) -> Result<(), OperationError> {
        let rule = self.rules_named(rule)?[0].name().to_owned();
        Ok(self.publish(vec![Control::ResetAll { rule, epoch: fastrand::u64(1..) }]).await?)
    }

    /// Waits until this instance has every control. Building a limiter waits for them only a second.
    ///
    /// # Errors
    ///
    /// If the store does not give them.
    pub async fn load_controls(&self) -> Result<(), StoreError> {
        match &self.0.fleet {
            Some(fleet) => fleet.catch_up().await,
            None => Ok(()),
        }
    }

    /// Up to `count` keys that the rule has refused most in the last hour, over all instances.
    ///
    /// # Errors
    ///
    /// If no rule has the name, and as for [`activity`](Self::activity).
    pub async fn most_refused(&self, rule: &str, count: usize) -> Result<Vec<RefusedKey>, OperationError> {
        let name = self.rules_named(rule)?[0].name();
        let keys = self.activity().await?.remove(name).map(|activity| activity.most_refused);
        Ok(keys.into_iter().flatten().take(count).collect())
    }

    /// The last hour of each rule that has decided anything lately, over all instances, by name.
    ///
    /// # Errors
    ///
    /// If [`track_refusals`](super::LimiterBuilder::track_refusals) is off, or the store does not answer.
    pub async fn activity(&self) -> Result<BTreeMap<String, Activity>, OperationError> {
        if !self.0.witnesses.as_ref().is_some_and(|witnesses| witnesses.is_tracking) {
            return Err(
                ConfigError::new("decisions are not tracked; build the limiter with `.track_refusals(true)`").into()
            );
        }
        let mut reports = match &self.0.fleet {
            Some(fleet) => fleet.reports().await?,
            None => Vec::new(),
        };
        reports.append(&mut self.0.tracker.reports());
        reports.sort_by(|one, other| one.rule.cmp(&other.rule));
        let (by_rule, minute) = (reports.chunk_by(|one, other| one.rule == other.rule), self.0.tracker.minute());
        Ok(by_rule.map(|reports| (reports[0].rule.clone(), Activity::of(reports, minute))).collect())
    }

    async fn control_key(
        &self,
        name: &str,
        given: Given<impl KeyValues>,
        changes: Option<Override>,
        span: Duration,
    ) -> Result<(), OperationError> {
        let (rule, Located { handle, text, .. }) = self.find(name, &given)?;
        changes.unwrap_or_default().check(Some(&rule))?;
        let mut text = text.or_else(|| self.0.controls.text_of(rule.set, handle));
        if text.is_none() && !rule.key.may_be_secret() {
            let refused = self.most_refused(name, usize::MAX).await.unwrap_or_default();
            text = refused.into_iter().find(|key| key.handle == handle).and_then(|key| key.text);
        }
        // Rounded up, a block of an hour would tell its first client to wait 3,601 seconds.
        let until_ms = (self.0.memory.clock().date() + micros(span)) / 1000;
        let control = KeyControl { text, until_ms, ..ended(&rule, handle, changes) };
        if !self.0.controls.has_room_for(&control) {
            let kind = if changes.is_some() { "an override" } else { "a block" };
            return Err(
                ConfigError::new(format!("{MOST_KEY_CONTROLS} keys have {kind} already; remove some first")).into()
            );
        }
        Ok(self.publish(vec![Control::Key(control)]).await?)
    }

    /// Ends the key's override if there are `changes`, and otherwise its block.
    pub(super) async fn end_control(
        &self,
        rule: &Rule,
        handle: KeyHandle,
        changes: Option<Override>,
    ) -> Result<(), StoreError> {
        self.publish(vec![Control::Key(ended(rule, handle, changes))]).await
    }

    async fn publish(&self, controls: Vec<Control>) -> Result<(), StoreError> {
        match (&self.0.fleet, &self.0.shared) {
            (Some(fleet), _) => return fleet.publish(controls).await,
            (None, Some(_)) => {
                let message = "this limiter cannot reach other instances; build it without `.fleet_controls(false)`";
                return Err(StoreError::new(message).with_kind(StoreErrorKind::Unsupported));
            }
            (None, None) => controls.into_iter().for_each(|control| self.0.controls.apply(control)),
        }
        Ok(())
    }
}

fn ended(rule: &Rule, handle: KeyHandle, changes: Option<Override>) -> KeyControl {
    KeyControl {
        rule: rule.name().to_owned(),
        handle,
        text: None,
        changes,
        until_ms: 0,
        counters: rule.set.to_string(),
    }
}
