//! How overrides and operators' controls change one rule, and one key under it.

use super::Limiter;
use crate::{
    algorithm::Terms,
    clock::Micros,
    controls::Override,
    key::{Key, KeyHandle},
    rule::{CounterSet, Rule},
    store::{self, CounterId},
};

/// A counter in memory, and its digest if there is a shared store.
pub(super) type Counter = (CounterId, u128);

/// Everything that was changed for one key.
#[derive(Clone, Copy)]
pub(super) struct Steering {
    /// The key's own changes, over the rule's.
    pub changes: Override,
    /// Whether these are the key's own, and so replace even what a request brings.
    pub has_own_max: bool,
    pub has_own_burst: bool,
    /// How long an operator's block still lasts.
    pub blocked_for: Micros,
    /// Zero, unless the rule's counters have all been reset.
    pub epoch: u64,
}

impl Steering {
    pub(super) const NONE: Self =
        Self { changes: Override::NONE, has_own_max: false, has_own_burst: false, blocked_for: 0, epoch: 0 };

    /// The `max` in force. The rule's override is a ceiling on a request's own, so that it neither raises a
    /// plan nor admits a suspended customer.
    pub(super) fn max(&self, written: u64, is_per_request: bool) -> u64 {
        choose(self.changes.max, written, is_per_request && !self.has_own_max)
    }

    /// The same for a bucket's size: the request's `own`, or else the rule's `burst`, or else the `max` in force.
    pub(super) fn burst(&self, rule: &Rule, own: Option<u64>, max: u64, is_max_per_request: bool) -> u64 {
        let (size, is_per_request) = match (own, rule.burst()) {
            (Some(own), _) => (own, true),
            (None, Some(fixed)) => (fixed, false),
            (None, None) => (max, is_max_per_request && !self.has_own_max),
        };
        choose(self.changes.burst, size, is_per_request && !self.has_own_burst)
    }

    /// Changes a claim's terms, whose `max` may be its request's own. Their capacity must not yet be a `burst`.
    #[cold]
    pub(super) fn apply_to(&self, terms: &mut Terms, rule: &Rule, is_max_per_request: bool) {
        terms.set_max(self.max(terms.capacity, is_max_per_request));
        terms.window = self.changes.window.unwrap_or(terms.window);
        terms.shadow = self.changes.shadow.unwrap_or(terms.shadow);
        terms.block = self.changes.block.unwrap_or(terms.block);
        terms.blocks_on_keep = rule.policy.blocks_on_keep(terms.block);
    }
}

fn choose(changed: Option<u64>, written: u64, is_ceiling: bool) -> u64 {
    changed.map_or(written, |changed| if is_ceiling { changed.min(written) } else { changed })
}

impl Limiter {
    /// What is published for the rule, over this limiter's own override.
    pub(super) fn override_of(&self, rule: &Rule) -> Override {
        self.steer_rule(rule, &mut None).changes
    }

    /// Puts what was changed for the whole rule in `place`. Moving it there would cost every request a copy.
    #[cold]
    #[inline(never)]
    pub(super) fn steer_rule<'a>(&self, rule: &Rule, place: &'a mut Option<Steering>) -> &'a mut Steering {
        let (controls, steering) = (self.0.controls.of(rule.set), place.insert(Steering::NONE));
        steering.epoch = controls.epoch();
        if controls.was_published() || self.0.rules.get(rule.set.name_index).was_overridden() {
            steering.changes = controls.published().or(self.0.rules.override_of(rule)).fitted_to(rule);
        }
        steering
    }

    /// Adds the key's own controls to the rule's.
    #[cold]
    #[inline(never)]
    pub(super) fn steer_key(&self, rule: &Rule, handle: KeyHandle, steering: &mut Steering) {
        self.0.controls.read_key(rule.set, handle, |blocked_for, own| {
            steering.blocked_for = blocked_for;
            if let Some(own) = own {
                (steering.has_own_max, steering.has_own_burst) = (own.max.is_some(), own.burst.is_some());
                steering.changes = own.fitted_to(rule).or(steering.changes);
            }
        });
        if let Some(window) = steering.changes.window {
            self.0.memory.keep_for(rule.set, window);
        }
    }

    /// The key's digest if there is a shared store, and otherwise its hash.
    #[inline]
    pub(super) fn handle(&self, set: &CounterSet, key: &Key) -> KeyHandle {
        KeyHandle(match self.0.shared {
            Some(_) => key.with_bytes(|bytes| store::recent_digest(&self.0.memory, set, bytes)),
            None => key.with_bytes(|bytes| self.0.memory.hash(bytes)).into(),
        })
    }

    /// The key's counter. `reset_all` moves every counter of a rule to a new, empty one.
    #[inline]
    pub(super) fn counter(&self, set: &'static CounterSet, handle: KeyHandle, epoch: u64) -> Counter {
        let digest = handle.0 ^ u128::from(epoch);
        match &self.0.shared {
            Some(shared) => (self.0.memory.counter_of(set, shared.prefix, digest), digest),
            None => (CounterId { set, hash: digest as u64 }, 0),
        }
    }
}
