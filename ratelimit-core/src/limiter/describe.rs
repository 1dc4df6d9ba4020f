//! Rules as data, and in words.

use std::time::Duration;

use super::Limiter;
use crate::{
    controls::Override,
    grammar::{Algorithm, Count, PerRequest, format_span},
    rule::{Period, Rule, Setting, Shown, catalog},
    tables,
};

/// A rule as [`Limiter::rules`] lists it, with overrides applied.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct RuleInfo {
    /// The rule's name.
    pub name: &'static str,
    /// The key template.
    pub key: &'static str,
    /// The allowance. If each request brings its own, it is an override's ceiling, or `None`.
    pub max: Option<u64>,
    /// The span over which `max` applies, as [`Rule::window`] gives it.
    pub window: Duration,
    /// `"rolling"`, `"concurrent"`, `"resets_at"`, or a calendar window such as `"calendar month"`.
    pub period: &'static str,
    /// The zone of a calendar window.
    pub timezone: Option<&'static str>,
    /// The algorithm's name.
    pub algorithm: &'static str,
    /// How much a bucket holds, if that is not `max`. If each request brings its own, it is like `max`.
    pub burst: Option<u64>,
    /// A request's weight, unless each brings its own.
    pub cost: Option<u64>,
    /// Which of `when`, `max`, `cost`, `burst` and `resets_at` each request brings.
    pub per_request: Vec<&'static str>,
    /// Which outcomes keep their charge.
    pub count: &'static str,
    /// Whether a success clears the counter.
    pub clear_on_success: bool,
    /// How long it refuses once the allowance is used up.
    pub block: Option<Duration>,
    /// How long it holds a request that can fit by then.
    pub wait: Option<Duration>,
    /// When it shows in the limit headers: `"always"`, `"in its own refusal"` or `"never"`.
    pub headers: &'static str,
    /// What it does while a shared store is down.
    pub on_error: &'static str,
    /// Whether the rule counts without refusing.
    pub shadow: bool,
    /// Whether the rule applies at all.
    pub enabled: bool,
    /// What [`Limiter::publish_overrides`] has changed.
    pub published: Override,
    /// The paths of the handlers whose attributes or controllers have it. A guard's rule has none.
    pub handlers: Vec<String>,
    /// The limit in words, such as `5 per 15m for each <body.email>, counting failures`.
    pub summary: String,
    /// The source file that defines it.
    pub file: &'static str,
    /// The line in that file.
    pub line: u32,
}

impl Limiter {
    /// Every rule in the program, by name, whether or not it has served a call.
    pub fn rules(&self) -> Vec<RuleInfo> {
        tables::load_all();
        let rules = catalog::names().into_iter().flat_map(|name| self.0.rules.named(name)).flatten();
        rules.map(|rule| self.describe(&rule)).collect()
    }

    /// One rule, as this limiter would apply it.
    pub fn describe(&self, rule: &Rule) -> RuleInfo {
        let (changes, Rule { set, policy, .. }) = (self.override_of(rule), rule);
        let varies = |(setting, _): &(&Setting, _)| !matches!(setting, Setting::Unset | Setting::Fixed(_));
        let settings = rule.settings.iter().zip(["when", "max", "cost", "burst", "resets_at"]);
        let span = |micros| Some(Duration::from_micros(micros)).filter(|span| !span.is_zero());
        let mut info = RuleInfo {
            name: rule.name(),
            key: rule.key.as_str(),
            max: changes.max.or(rule.max()),
            window: set.stated_window(changes.window.unwrap_or(set.window)).unwrap_or_default(),
            period: set.period.as_str(),
            timezone: if let Period::Calendar(boundaries) = &set.period { Some(boundaries.zone_name()) } else { None },
            algorithm: set.algorithm.as_str(),
            burst: changes.burst.or(rule.burst()),
            cost: rule.setting(PerRequest::Cost).fixed(),
            per_request: settings.filter(varies).map(|(_, option)| option).collect(),
            count: policy.count.as_str(),
            clear_on_success: policy.clear_on_success,
            block: span(changes.block.unwrap_or(rule.terms.block)),
            wait: span(u64::from(policy.wait_ms) * 1000),
            headers: match policy.shown {
                Shown::Always => "always",
                Shown::InOwnRefusal => "in its own refusal",
                Shown::Never => "never",
            },
            on_error: policy.on_error.unwrap_or(self.0.on_error).as_str(),
            shadow: changes.shadow.unwrap_or(policy.shadow),
            enabled: self.0.is_enabled
                && changes.enabled != Some(false)
                && rule.setting(PerRequest::When).fixed() != Some(0),
            published: self.0.controls.of(set).published(),
            handlers: tables::handlers_of(rule),
            summary: String::new(),
            file: rule.location.file,
            line: rule.location.line,
        };
        info.summary = summary(rule, &info);
        info
    }
}

fn summary(rule: &Rule, info: &RuleInfo) -> String {
    let varies = |option| info.per_request.contains(&option);
    let amount = |option, amount: Option<u64>| match (varies(option), amount) {
        (false, Some(amount)) => amount.to_string(),
        (true, Some(ceiling)) => format!("a varying number, up to {ceiling},"),
        (_, None) => "a varying number".to_owned(),
    };
    let period = match &rule.set.period {
        Period::Rolling => format!("per {}", format_span(info.window)),
        Period::InProgress => "at once".to_owned(),
        Period::Calendar(boundaries) => format!("per {} ({})", info.period, boundaries.zone_name()),
        Period::Supplied => "per billing period".to_owned(),
    };
    let whose = match rule.key.placeholders() {
        [] => "everybody together".to_owned(),
        _ if rule.key.is_computed() => "each key".to_owned(),
        all => format!("each {}", all.iter().map(ToString::to_string).collect::<Vec<_>>().join(" and ")),
    };
    let has_burst = rule.set.algorithm == Algorithm::Bucket && (info.burst.is_some() || varies("burst"));
    let clauses = [
        Some(format!("{} {period} for {whose}", amount("max", info.max))),
        has_burst.then(|| format!("in bursts of {}", amount("burst", info.burst).trim_end_matches(','))),
        (info.cost != Some(1)).then(|| format!("of which a request takes {}", amount("cost", info.cost))),
        (rule.policy.count != Count::All).then(|| format!("counting {}", info.count)),
        varies("when").then(|| "for some requests".to_owned()),
        info.wait.map(|wait| format!("waiting up to {}", format_span(wait))),
        info.block.map(|block| format!("then blocked for {}", format_span(block))),
    ];
    clauses.into_iter().flatten().collect::<Vec<_>>().join(", ")
}
