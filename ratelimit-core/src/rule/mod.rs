//! Rules: what is counted, and how much of it is allowed.

mod builder;
mod catalog;
mod setting;
mod site;
mod site_name;

use std::{fmt, time::Duration};

pub use builder::{RuleBuilder, Span};
pub use catalog::RuleInfo;
pub(crate) use catalog::{Series, known_rules, name_index, rules_named};
pub use setting::{Amount, Integer, Setting};
pub use site::{Declared, Site, Slot, Spec, SpecSpan, check_attributes};

use crate::{
    algorithm::Terms,
    clock::Micros,
    grammar::{Algorithm, Count, OnError, Template},
};

/// One limit. `rule!` checks one at compile time, and [`Rule::builder`] at run time.
#[derive(Clone, Debug)]
pub struct Rule {
    pub(crate) series: &'static Series,
    pub(crate) key: &'static Template,
    #[doc(hidden)]
    pub max: Setting,
    #[doc(hidden)]
    pub cost: Setting,
    #[doc(hidden)]
    pub when: Setting,
    pub(crate) burst: Option<u32>,
    pub(crate) block: Micros,
    pub(crate) policy: Policy,
    pub(crate) location: Location,
    /// What every request asks, if that is always the same and its outcome changes nothing.
    pub(crate) routine: Option<Terms>,
}

/// The options that no store needs to see.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Policy {
    pub count: Count,
    pub clear_on_success: bool,
    pub headers: bool,
    pub shadow: bool,
    pub on_error: Option<OnError>,
}

impl Policy {
    #[inline]
    pub(crate) fn depends_on_outcome(self) -> bool {
        self.count != Count::All || self.clear_on_success
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Location {
    pub file: &'static str,
    pub line: u32,
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

impl Rule {
    /// Starts a rule from values known only at run time, such as configuration.
    ///
    /// ```
    /// # use ratelimit_core::Rule;
    /// let rule = Rule::builder("search").key("<ip>").max(10).window("1m").build()?;
    /// assert_eq!(rule.window().as_secs(), 60);
    ///
    /// let error = Rule::builder("search").max(10).window("60").build().unwrap_err();
    /// assert!(error.to_string().contains("has no unit"));
    /// # Ok::<(), ratelimit_core::ConfigError>(())
    /// ```
    #[track_caller]
    pub fn builder(name: impl Into<String>) -> RuleBuilder {
        let caller = std::panic::Location::caller();
        RuleBuilder::new(name.into(), Location { file: caller.file(), line: caller.line() })
    }

    /// The rule's identity in stores, metrics and overrides.
    #[inline]
    pub fn name(&self) -> &'static str {
        self.series.name
    }

    #[doc(hidden)]
    #[inline]
    pub fn key(&self) -> &'static Template {
        self.key
    }

    /// The span over which `max` applies.
    pub fn window(&self) -> Duration {
        Duration::from_micros(self.series.window)
    }

    /// How hits are counted.
    pub fn algorithm(&self) -> Algorithm {
        self.series.algorithm
    }

    /// What a request asks, and whether that cost is within the whole allowance.
    #[inline(always)]
    pub(crate) fn terms(&self, max: u32, cost: i64, shadow: bool) -> (Terms, bool) {
        let capacity = if max == 0 { 0 } else { self.burst.unwrap_or(max) };
        let terms = Terms {
            algorithm: self.series.algorithm,
            window: self.series.window,
            max: max.max(1),
            capacity,
            cost: cost as u32,
            block: self.block,
            blocks_on_keep: self.block > 0 && self.policy.count != Count::All,
            shadow,
        };
        (terms, capacity > 0 && (0..=capacity.into()).contains(&cost))
    }

    fn routine_terms(&self) -> Option<Terms> {
        let (Setting::Fixed(cost @ 1..), Setting::Fixed(1)) = (&self.cost, &self.when) else { return None };
        let (terms, can_fit) = self.terms(self.max.fixed()?, *cost, self.policy.shadow);
        (can_fit && !terms.shadow && !self.policy.depends_on_outcome()).then_some(terms)
    }
}
