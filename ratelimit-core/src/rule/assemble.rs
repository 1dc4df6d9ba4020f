//! From a builder's options to a rule, with the checks that the macros make at compile time.

use jiff::tz::TimeZone;

use super::{Period, Policy, Rule, RuleBuilder, Setting, Shown, catalog, period::Boundaries};
use crate::{
    algorithm::Terms,
    clock::micros,
    grammar::{self, Combination, ConfigError, Count, bail},
};

fn is_set(setting: &Setting) -> bool {
    !matches!(setting, Setting::Unset)
}

impl RuleBuilder {
    pub(super) fn assemble(self) -> Result<Rule, ConfigError> {
        if let Some(error) = self.error {
            return Err(error);
        }
        let name = grammar::parse_name(&self.name)?;
        self.check_combination()?;
        let period = match self.calendar {
            Some(unit) => Period::Calendar(Boundaries::new(unit, self.timezone.clone().unwrap_or(TimeZone::UTC))),
            None if is_set(&self.concurrent) => Period::InProgress,
            None if is_set(&self.resets_at) => Period::Supplied,
            None => Period::Rolling,
        };
        let rolling = self.window.map(|window| (self.algorithm.unwrap_or_default(), micros(window)));
        let Some((algorithm, window)) = period.counting().or(rolling) else {
            bail!("`window` is missing; add `.window(\"1m\")`")
        };
        let (policy, block) = (self.policy(), micros(self.block));
        // `rule!` may bring a `max` below zero. As zero it is in range, and an override still replaces it.
        let max = match if is_set(&self.concurrent) { self.concurrent } else { self.max } {
            Setting::Fixed(..0) => Setting::Fixed(0),
            other => other,
        };
        let mut terms = Terms {
            cost: self.cost.fixed().unwrap_or(1),
            block,
            hold: policy.provisional_hold(&period),
            spelling: policy.clear_on_success.into(),
            blocks_on_keep: policy.blocks_on_keep(block),
            shadow: policy.shadow,
            ..Terms::new(algorithm, 1, window)
        };
        terms.set_max(max.fixed().unwrap_or(1));
        let mut rule = Rule {
            set: catalog::counter_set(name, algorithm, window, period, self.location)?,
            key: catalog::template(self.key),
            settings: [self.when, max, self.cost, self.burst, self.resets_at],
            key_from: self.key_from,
            terms,
            policy,
            location: self.location,
            serial: 0,
        };
        catalog::register(&mut rule, self.is_declared)?;
        Ok(rule)
    }

    fn check_combination(&self) -> Result<(), ConfigError> {
        if !is_set(&self.max) && !is_set(&self.concurrent) {
            bail!("`max` is missing; add `.max(5)`");
        }
        let checked = |option, setting: &Setting, least| match setting {
            Setting::Fixed(amount) if !self.is_lenient || option == "burst" => {
                grammar::check_amount(option, (*amount).into(), least).map(Some)
            }
            _ => Ok(None),
        };
        let allowance = checked("max", &self.max, 1)?.or(checked("concurrent", &self.concurrent, 1)?);
        let capacity = if is_set(&self.burst) { checked("burst", &self.burst, 1)? } else { allowance };
        let options = [
            ("max", is_set(&self.max)),
            ("concurrent", is_set(&self.concurrent)),
            ("burst", is_set(&self.burst)),
            ("resets_at", is_set(&self.resets_at)),
            ("window", self.window.is_some() || self.calendar.is_some()),
            ("timezone", self.timezone.is_some()),
            ("algorithm", self.algorithm.is_some()),
            ("count", self.count != Count::All),
            ("clear_on_success", self.clear_on_success),
            ("block", !self.block.is_zero()),
        ];
        let combination = Combination {
            key: &self.key,
            given: &options.iter().filter(|(_, is_given)| *is_given).map(|(name, _)| *name).collect::<Vec<_>>(),
            is_calendar: self.calendar.is_some(),
            algorithm: self.algorithm.unwrap_or_default(),
            count: self.count,
            clear_on_success: self.clear_on_success,
            cost_and_capacity: checked("cost", &self.cost, 0)?.zip(capacity),
        };
        combination.check().map_err(|clash| clash.error)
    }

    fn policy(&self) -> Policy {
        let &Self { count, clear_on_success, shadow, on_error, wait_ms, .. } = self;
        let policy = Policy { count, clear_on_success, shown: Shown::Never, shadow, on_error, wait_ms };
        let shown = match self.headers {
            Some(true) => Shown::Always,
            Some(false) => Shown::Never,
            // Such counts would tell a stranger when an account last logged in, or asked for a reset.
            None if policy.depends_on_outcome() => Shown::Never,
            None if self.key.is_anyones(self.arguments_are_input) => Shown::InOwnRefusal,
            // A few slots would always be the closest to exhaustion, and hide the rates.
            None if is_set(&self.concurrent) => Shown::InOwnRefusal,
            None => Shown::Always,
        };
        Policy { shown, ..policy }
    }
}
