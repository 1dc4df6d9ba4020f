//! What one limiter keeps about each rule name: its override, its definition, and what was logged.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Once,
        atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
};

use arc_swap::ArcSwap;
use parking_lot::Mutex;

use crate::{
    controls::{Override, Overrides},
    grammar::{ConfigError, MAX_AMOUNT, Template, bail},
    observe::{self, Throttle},
    rule::{Rule, allowance, catalog},
    slots::Slots,
    tables,
};

pub(super) struct RuleStates {
    states: Slots<RuleState>,
    /// By name index.
    overrides: ArcSwap<BTreeMap<u16, Override>>,
}

pub(super) struct RuleState {
    /// Whether the name has ever had an override, so that other rules skip looking for one.
    was_overridden: AtomicBool,
    /// The newest rule of this name that the limiter has applied, and its serial number.
    applied: Mutex<Option<Box<Rule>>>,
    applied_serial: AtomicU64,
    pub refusal_log: Throttle,
    pub fallback_log: Throttle,
    pub shed_log: Throttle,
    pub mistake_log: Once,
    pub amount_log: Once,
    pub past_end_log: Once,
    pub unknown_outcome_log: Once,
    /// The key templates in use, and the address of one that needs no more watching.
    watched: Mutex<Vec<Watched>>,
    settled_template: AtomicUsize,
}

/// After this many calls without a value, a placeholder is taken for a mistake.
const CALLS_WITHOUT_VALUE: u8 = 5;

struct Watched {
    template: &'static Template,
    /// A bit for each placeholder that has never had a value.
    missing: u16,
    calls: u8,
}

impl RuleStates {
    pub(super) fn new() -> Self {
        Self { states: Slots::new(), overrides: ArcSwap::default() }
    }

    #[inline]
    pub(super) fn get(&self, name_index: u16) -> &RuleState {
        self.states.get_or_init(name_index, || RuleState {
            was_overridden: false.into(),
            applied: Mutex::default(),
            applied_serial: 0.into(),
            refusal_log: Throttle::default(),
            fallback_log: Throttle::default(),
            shed_log: Throttle::default(),
            mistake_log: Once::new(),
            amount_log: Once::new(),
            past_end_log: Once::new(),
            unknown_outcome_log: Once::new(),
            watched: Mutex::default(),
            settled_template: 0.into(),
        })
    }

    /// Notes that the limiter applies this rule, and returns its state.
    #[inline]
    pub(super) fn apply(&self, rule: &Rule) -> &RuleState {
        let state = self.get(rule.set.name_index);
        if state.applied_serial.load(Relaxed) < rule.serial {
            state.adopt(rule);
        }
        state
    }

    pub(super) fn override_of(&self, rule: &Rule) -> Override {
        let find = || self.overrides.load().get(&rule.set.name_index).copied();
        self.get(rule.set.name_index).was_overridden().then(find).flatten().unwrap_or_default()
    }

    /// The overrides by name index, if every name is known and each rule can take its changes.
    pub(super) fn check_overrides(&self, overrides: &Overrides) -> Result<BTreeMap<u16, Override>, ConfigError> {
        let mut by_index = BTreeMap::new();
        for (name, changes) in &overrides.0 {
            changes.check(self.named(name)?.first())?;
            if by_index.insert(catalog::find(name)?.0, *changes).is_some() {
                bail!("the rule {:?} is overridden twice; keep one", name.trim());
            }
        }
        Ok(by_index)
    }

    /// Changes nothing unless all are valid.
    pub(super) fn replace_overrides(&self, overrides: &Overrides) -> Result<(), ConfigError> {
        tables::load_all();
        let by_index = self.check_overrides(overrides)?;
        by_index.keys().for_each(|index| self.get(*index).was_overridden.store(true, Relaxed));
        self.overrides.store(Arc::new(by_index));
        Ok(())
    }

    /// The rules that a name means to this limiter. The first holds, and those on the same counters
    /// as that one may read other keys.
    ///
    /// A rule that was just rebuilt holds at once. Once another limiter has applied it, it is that
    /// limiter's, and this one goes by the rule that it last applied.
    pub(super) fn named(&self, name: &str) -> Result<Vec<Rule>, ConfigError> {
        tables::load_all();
        let (index, definitions) = catalog::find(name)?;
        let is_rebuilt = definitions.last().is_some_and(|newest| !newest.is_declared && !newest.is_used);
        let applied = self.states.get(index).and_then(|state| state.applied.lock().clone()).filter(|_| !is_rebuilt);
        let mut rules: Vec<Rule> = definitions.into_iter().rev().map(|definition| definition.rule).collect();
        if let Some(applied) = applied {
            match rules.iter().position(|rule| rule.serial == applied.serial) {
                Some(position) => rules[..=position].rotate_right(1),
                None => rules = vec![*applied],
            }
        }
        Ok(rules)
    }
}

impl RuleState {
    #[inline]
    pub(super) fn was_overridden(&self) -> bool {
        self.was_overridden.load(Relaxed)
    }

    /// A `max` or `burst` within the range that stores keep exact. One above it is logged once.
    #[inline]
    pub(super) fn checked_allowance(&self, rule: &Rule, option: &str, amount: i64) -> u64 {
        if amount > MAX_AMOUNT as i64 {
            self.amount_log.call_once(|| observe::out_of_range(rule.name(), option, amount));
        }
        allowance(amount)
    }

    /// Notes which of the key's placeholders lacked a value, to log one that never has any.
    #[inline]
    pub(super) fn note_values(&self, rule: &Rule, missing: u16) {
        if self.settled_template.load(Relaxed) != std::ptr::from_ref(rule.key).addr() {
            self.watch(rule, missing);
        }
    }

    #[cold]
    fn watch(&self, rule: &Rule, missing: u16) {
        let mut all = self.watched.lock();
        let position = all.iter().position(|it| std::ptr::eq(it.template, rule.key)).unwrap_or_else(|| {
            all.push(Watched { template: rule.key, missing, calls: 0 });
            all.len() - 1
        });
        let watched = &mut all[position];
        (watched.missing, watched.calls) = (watched.missing & missing, watched.calls.saturating_add(1));
        if watched.calls == CALLS_WITHOUT_VALUE {
            let lacking =
                (0..).zip(rule.key.placeholders()).filter(|(position, _)| watched.missing >> position & 1 == 1);
            lacking.for_each(|(_, placeholder)| observe::never_has_value(rule.name(), placeholder, watched.calls));
        }
        if watched.calls >= CALLS_WITHOUT_VALUE {
            self.settled_template.store(std::ptr::from_ref(rule.key).addr(), Relaxed);
        }
    }

    #[cold]
    fn adopt(&self, rule: &Rule) {
        let mut applied = self.applied.lock();
        if self.applied_serial.fetch_max(rule.serial, Relaxed) < rule.serial {
            *applied = Some(Box::new(catalog::mark_used(rule)));
        }
    }
}
