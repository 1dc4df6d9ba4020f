//! Every rule that this process knows, by name.

use std::{collections::BTreeMap, time::Duration};

use parking_lot::Mutex;

use super::{Location, Rule, Setting, site};
use crate::{
    bail,
    clock::Micros,
    grammar::{Algorithm, ConfigError, Template, hint},
    observe::{self, Throttle},
    slots::SLOTS,
};

/// The part of a counter's identity that comes from its rule. Rules that agree on it share one.
#[derive(Debug)]
pub(crate) struct Series {
    pub name: &'static str,
    pub algorithm: Algorithm,
    pub window: Micros,
    pub index: u16,
    pub name_index: u16,
    pub refusal_log: Throttle,
    pub fallback_log: Throttle,
    first_seen: Location,
}

impl Series {
    /// The counter that health checks charge. No rule can have its name, which is not trimmed.
    pub(crate) fn probe() -> &'static Self {
        static PROBE: Series = Series {
            name: " probe",
            algorithm: Algorithm::Fixed,
            window: 1000,
            index: 0,
            name_index: 0,
            refusal_log: Throttle::new(),
            fallback_log: Throttle::new(),
            first_seen: Location { file: file!(), line: line!() },
        };
        &PROBE
    }

    pub(crate) fn clash_with(&self, other: &Self) -> String {
        let describe = |series: &Self| {
            let window = humantime::format_duration(Duration::from_micros(series.window));
            format!("{} over {window} at {}", series.algorithm, series.first_seen)
        };
        format!(
            "the rule name {:?} means both {} and {}, which cannot share counters; rename one, or make them agree",
            self.name,
            describe(self),
            describe(other)
        )
    }
}

/// A rule as `Limiter::rules` lists it, with overrides applied.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct RuleInfo {
    /// The rule's name.
    pub name: &'static str,
    /// The key template.
    pub key: &'static str,
    /// The allowance, or `None` if each request brings its own.
    pub max: Option<u32>,
    /// The span over which `max` applies.
    pub window: Duration,
    /// The algorithm's name.
    pub algorithm: &'static str,
    /// Whether the rule counts without refusing.
    pub shadow: bool,
    /// Whether the rule applies at all.
    pub enabled: bool,
    /// The source file that defines it.
    pub file: &'static str,
    /// The line in that file.
    pub line: u32,
}

struct Named {
    index: u16,
    series: Vec<&'static Series>,
    rules: Vec<Rule>,
}

/// Entries live as long as the process, so that the hot path holds plain references to them.
struct Catalog {
    names: BTreeMap<&'static str, Named>,
    templates: BTreeMap<&'static str, &'static Template>,
    series_count: usize,
}

static CATALOG: Mutex<Catalog> =
    Mutex::new(Catalog { names: BTreeMap::new(), templates: BTreeMap::new(), series_count: 0 });

impl Catalog {
    fn intern(&mut self, name: &str) -> Result<(&'static str, &mut Named), ConfigError> {
        let name = match self.names.get_key_value(name) {
            Some((name, _)) => *name,
            None => {
                next_index(self.names.len())?;
                name.to_owned().leak()
            }
        };
        let index = (self.names.len() + 1) as u16;
        Ok((name, self.names.entry(name).or_insert_with(|| Named { index, series: Vec::new(), rules: Vec::new() })))
    }

    fn find(&self, name: &str) -> Result<&Named, ConfigError> {
        self.names.get(name.trim()).ok_or_else(|| {
            let names: Vec<&str> = self.names.keys().copied().collect();
            let shown: String = name.chars().take(80).collect();
            ConfigError::new(format!("no rule is named {shown:?}; {}", hint(name.trim(), &names)))
        })
    }
}

/// Index zero belongs to the probe.
fn next_index(taken: usize) -> Result<u16, ConfigError> {
    match u16::try_from(taken + 1) {
        Ok(index) => Ok(index),
        Err(_) => {
            bail!("a process holds at most {} distinct rules; put what varies in the key, not in the name", SLOTS - 1)
        }
    }
}

pub(super) fn series(
    name: &str,
    algorithm: Algorithm,
    window: Micros,
    first_seen: Location,
) -> Result<&'static Series, ConfigError> {
    let mut catalog = CATALOG.lock();
    let index = next_index(catalog.series_count);
    let (name, named) = catalog.intern(name)?;
    if let Some(series) = named.series.iter().find(|series| (series.algorithm, series.window) == (algorithm, window)) {
        return Ok(series);
    }
    let series: &Series = Box::leak(Box::new(Series {
        name,
        algorithm,
        window,
        index: index?,
        name_index: named.index,
        refusal_log: Throttle::new(),
        fallback_log: Throttle::new(),
        first_seen,
    }));
    let clash = named.series.first().map(|first| first.clash_with(series));
    named.series.push(series);
    catalog.series_count += 1;
    drop(catalog);
    if let Some(message) = clash {
        observe::name_clash(&message);
    }
    Ok(series)
}

pub(super) fn template(template: Template) -> &'static Template {
    let templates = &mut CATALOG.lock().templates;
    templates.get(template.as_str()).copied().unwrap_or_else(|| {
        let template: &Template = Box::leak(Box::new(template));
        templates.insert(template.as_str(), template);
        template
    })
}

pub(super) fn declare_name(name: &str) -> Result<(), ConfigError> {
    CATALOG.lock().intern(name.trim()).map(drop)
}

pub(super) fn register(rule: &Rule) {
    // Closures stay out: they would keep what they captured alive for ever.
    let max = if rule.max.fixed().is_some() { rule.max.clone() } else { Setting::Supplied };
    let rule = Rule { max, cost: Setting::Supplied, when: Setting::Supplied, ..*rule };
    if let Some(named) = CATALOG.lock().names.get_mut(rule.name()) {
        let identity = |rule: &Rule| (rule.location, rule.series.index, rule.key.as_str());
        match named.rules.iter_mut().find(|known| identity(known) == identity(&rule)) {
            Some(known) => *known = rule,
            None => named.rules.push(rule),
        }
    }
}

pub(crate) fn known_rules() -> Vec<Rule> {
    site::load_all();
    CATALOG.lock().names.values().flat_map(|named| named.rules.clone()).collect()
}

pub(crate) fn name_index(name: &str) -> Result<u16, ConfigError> {
    site::load_all();
    Ok(CATALOG.lock().find(name)?.index)
}

/// The rules that share the counters of this name. There is at least one.
pub(crate) fn rules_named(name: &str) -> Result<Vec<Rule>, ConfigError> {
    site::load_all();
    let catalog = CATALOG.lock();
    let named = catalog.find(name)?;
    match named.series[..] {
        [first, second, ..] => Err(ConfigError::new(first.clash_with(second))),
        _ if named.rules.is_empty() => {
            bail!(
                "the rule {name:?} takes its window or burst at run time and has not been built yet; build it at start-up"
            )
        }
        _ => Ok(named.rules.clone()),
    }
}
