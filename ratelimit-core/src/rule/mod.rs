//! Rules: what is counted, and how much of it is allowed.

mod assemble;
mod builder;
pub(crate) mod catalog;
mod period;
mod setting;
mod span;

use std::{any::TypeId, fmt, time::Duration};

pub use builder::RuleBuilder;
pub(crate) use period::{Period, SLOT_LIFE};
pub use setting::{Amount, moment};
pub(crate) use setting::{KeySetting, Setting, allowance};
pub use span::Span;

use crate::{
    algorithm::{LEAST_HOLD, Terms},
    clock::Micros,
    grammar::{Algorithm, Count, OnError, PerRequest, Template},
    observe::Admissions,
};

/// One limit. [`Rule::builder`] makes one at run time, and an adapter's `rule!` at compile time.
#[derive(Clone, Debug)]
pub struct Rule {
    pub(crate) set: &'static CounterSet,
    pub(crate) key: &'static Template,
    /// In the order of [`PerRequest`].
    pub(crate) settings: [Setting; 5],
    pub(crate) key_from: Option<KeySetting>,
    /// What each claim starts from. `resolve` adds the rest: per-request amounts, for which a 1 stands here,
    /// overrides, a bucket's `burst`, the store's own hold, and the end of a period.
    pub(crate) terms: Terms,
    pub(crate) policy: Policy,
    pub(crate) location: Location,
    /// Rises with each rule that the process builds, so that the newest of a name is known.
    pub(crate) serial: u64,
}

/// The counters of one name, algorithm, window and period. Rules that agree on those share them.
#[derive(Debug)]
pub(crate) struct CounterSet {
    pub name: &'static str,
    pub algorithm: Algorithm,
    pub window: Micros,
    pub period: Period,
    /// Numbers the process's sets, for a memory store's tables.
    pub index: u16,
    /// Numbers the process's names, for what a limiter keeps about each.
    pub name_index: u16,
    pub admissions: Admissions,
}

impl CounterSet {
    #[inline]
    pub(crate) fn has_slots(&self) -> bool {
        matches!(self.period, Period::InProgress)
    }

    /// The span in which `max` returns, as users think of it. `concurrent` and `resets_at` have none.
    /// `window` is the set's own, or an override's.
    pub(crate) fn stated_window(&self, window: Micros) -> Option<Duration> {
        match &self.period {
            Period::Rolling => Some(Duration::from_micros(window)),
            Period::Calendar(boundaries) => Some(Duration::from_micros(boundaries.usual_length())),
            Period::InProgress | Period::Supplied => None,
        }
    }
}

impl fmt::Display for CounterSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.period {
            Period::Rolling => {
                write!(f, "{} over {}", self.algorithm, humantime::format_duration(Duration::from_micros(self.window)))
            }
            Period::Calendar(boundaries) => write!(f, "a {} in {}", self.period.as_str(), boundaries.zone_name()),
            other => write!(f, "`{}`", other.as_str()),
        }
    }
}

/// The options that no store needs to see. Aligned, they are copied into each claim in one piece.
#[derive(Clone, Copy, Debug, Default)]
#[repr(align(8))]
pub(crate) struct Policy {
    pub count: Count,
    pub clear_on_success: bool,
    pub shown: Shown,
    pub shadow: bool,
    pub on_error: Option<OnError>,
    pub wait_ms: u32,
}

/// When a rule's figures are in the limit headers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Shown {
    #[default]
    Always,
    InOwnRefusal,
    Never,
}

impl Policy {
    pub(crate) fn depends_on_outcome(self) -> bool {
        self.count != Count::All || self.clear_on_success
    }

    /// Not zero if the rule's hits stay open, as awaited hits and slots do. The limiter fits it to its store.
    fn provisional_hold(self, period: &Period) -> Micros {
        if self.depends_on_outcome() || *period == Period::InProgress { LEAST_HOLD } else { 0 }
    }

    /// Whether a block of this length starts at a kept outcome, and not at a refusal.
    pub(crate) fn blocks_on_keep(self, block: Micros) -> bool {
        block > 0 && self.count != Count::All
    }
}

/// Where a rule is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
    /// The rule's identity in stores, metrics and overrides.
    pub fn name(&self) -> &'static str {
        self.set.name
    }

    /// The key template, which says whose requests share a counter.
    pub fn key(&self) -> &'static Template {
        self.key
    }

    /// The `max` or `concurrent` before any override, or `None` if each request brings its own.
    #[inline]
    pub fn max(&self) -> Option<u64> {
        self.setting(PerRequest::Max).fixed()
    }

    /// The span over which `max` applies. It is 30 days for a calendar month, and zero for
    /// `concurrent` and `resets_at`.
    pub fn window(&self) -> Duration {
        self.set.stated_window(self.set.window).unwrap_or_default()
    }

    /// How hits are counted.
    pub fn algorithm(&self) -> Algorithm {
        self.set.algorithm
    }

    /// How much a bucket holds, if that is neither `max` nor brought by each request.
    pub fn burst(&self) -> Option<u64> {
        self.setting(PerRequest::Burst).fixed()
    }

    /// Whether every closure of the rule takes an `R`. An adapter asks this at
    /// start-up about its request type.
    pub fn takes<R: 'static>(&self) -> bool {
        self.settings.iter().all(|setting| setting.takes(TypeId::of::<R>()))
            && self.key_from.as_ref().is_none_or(|key| key.takes == TypeId::of::<R>())
    }

    /// The same rule on other counters of its name.
    pub(crate) fn with_set(&self, set: &'static CounterSet) -> Self {
        let (algorithm, window, hold) = (set.algorithm, set.window, self.policy.provisional_hold(&set.period));
        Self { set, terms: Terms { algorithm, window, hold, ..self.terms }, ..self.clone() }
    }

    #[inline]
    pub(crate) fn setting(&self, option: PerRequest) -> &Setting {
        &self.settings[option as usize]
    }
}
