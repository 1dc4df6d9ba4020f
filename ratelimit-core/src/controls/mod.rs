//! What operators have decided, as one instance knows it. A request reads this, and never the store.

mod control;
mod ledger;
mod overrides;

use std::{
    collections::BTreeMap,
    hash::{BuildHasherDefault, Hasher},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
};

use arc_swap::ArcSwapOption;
pub(crate) use control::Control;
pub use control::KeyControl;
use dashmap::DashMap;
pub(crate) use ledger::Ledger;
pub use overrides::{Override, Overrides};
use parking_lot::Mutex;

use crate::{
    clock::{Clock, Micros},
    key::KeyHandle,
    rule::CounterSet,
    slots::Slots,
};

/// The most blocks, and the most overrides, that keys can have at once.
pub(crate) const MOST_KEY_CONTROLS: usize = 100_000;

pub(crate) struct Controls {
    clock: Clock,
    /// Whether there has ever been a control, so that requests skip looking for one.
    is_used: AtomicBool,
    /// A control may name a rule that this process never builds.
    by_name: Mutex<BTreeMap<String, Arc<RuleControls>>>,
    by_name_index: Slots<Arc<RuleControls>>,
    /// How many blocks and how many overrides are held, ended ones included.
    held: [AtomicUsize; 2],
}

#[derive(Default)]
pub(crate) struct RuleControls {
    published: ArcSwapOption<Override>,
    /// Quicker to read than `published`.
    was_published: AtomicBool,
    epoch: AtomicU64,
    has_keys: AtomicBool,
    /// Each key's block, then its override.
    keys: DashMap<KeyHandle, [Option<Held>; 2], BuildHasherDefault<LowBits>>,
}

struct Held {
    /// By the process's clock, which is quicker to read than the date.
    until: Micros,
    control: Box<KeyControl>,
}

/// A handle is a hash already, and only operators add one.
#[derive(Default)]
struct LowBits(u64);

impl Hasher for LowBits {
    fn write(&mut self, bytes: &[u8]) {
        self.0 = bytes.as_chunks().0.iter().fold(self.0, |all, word| all ^ u64::from_ne_bytes(*word));
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

impl Controls {
    pub(crate) fn new(clock: Clock) -> Self {
        Self {
            clock,
            is_used: false.into(),
            by_name: Mutex::default(),
            by_name_index: Slots::new(),
            held: Default::default(),
        }
    }

    #[inline]
    pub(crate) fn is_used(&self) -> bool {
        self.is_used.load(Relaxed)
    }

    #[inline]
    pub(crate) fn of(&self, set: &CounterSet) -> &RuleControls {
        self.by_name_index.get_or_init(set.name_index, || self.named(set.name))
    }

    fn named(&self, rule: &str) -> Arc<RuleControls> {
        self.by_name.lock().entry(rule.to_owned()).or_default().clone()
    }

    /// If the key has a control, calls `read` with how long it stays blocked, and its own override.
    #[inline]
    pub(crate) fn read_key<R>(
        &self,
        set: &CounterSet,
        handle: KeyHandle,
        read: impl FnOnce(Micros, Option<&Override>) -> R,
    ) -> Option<R> {
        let entry = Some(self.of(set)).filter(|rule| rule.has_keys.load(Relaxed))?.keys.get(&handle)?;
        let ([block, own], now) = (&*entry, self.clock.now());
        let blocked_for = block.as_ref().map_or(0, |block| block.until.saturating_sub(now));
        Some(read(blocked_for, own.as_ref().filter(|own| own.until > now).and_then(|own| own.control.changes.as_ref())))
    }

    /// The text that an earlier control has for this key.
    pub(crate) fn text_of(&self, set: &CounterSet, handle: KeyHandle) -> Option<String> {
        self.of(set).keys.get(&handle)?.iter().flatten().find_map(|held| held.control.text.clone())
    }

    pub(crate) fn apply(&self, control: Control) {
        match control {
            Control::Published { rule, changes } => {
                let rule = self.named(&rule);
                rule.published.store(Some(Arc::new(changes)));
                rule.was_published.store(true, Relaxed);
            }
            Control::ResetAll { rule, epoch } => self.named(&rule).epoch.store(epoch, Relaxed),
            Control::Key(control) => self.apply_to_key(control),
        }
        self.is_used.store(true, Relaxed);
    }

    fn apply_to_key(&self, control: KeyControl) {
        let (rule, left) = (self.named(&control.rule), control.left(self.clock.date()));
        let (handle, kind) = (control.handle, usize::from(control.changes.is_some()));
        let held =
            (left > 0).then(|| Held { until: self.clock.now().saturating_add(left), control: Box::new(control) });
        self.held[kind].fetch_add(held.is_some().into(), Relaxed);
        let replaced = std::mem::replace(&mut rule.keys.entry(handle).or_default()[kind], held);
        self.held[kind].fetch_sub(replaced.is_some().into(), Relaxed);
        rule.keys.remove_if(&handle, |_, both| both.iter().all(Option::is_none));
        rule.has_keys.store(true, Relaxed);
    }

    /// Whether the control is within [`MOST_KEY_CONTROLS`], or replaces another.
    pub(crate) fn has_room_for(&self, control: &KeyControl) -> bool {
        let kind = usize::from(control.changes.is_some());
        let has_room = || self.held[kind].load(Relaxed) < MOST_KEY_CONTROLS;
        if has_room() || self.named(&control.rule).keys.get(&control.handle).is_some_and(|both| both[kind].is_some()) {
            return true;
        }
        self.drop_ended();
        has_room()
    }

    fn rules(&self) -> BTreeMap<String, Arc<RuleControls>> {
        self.by_name.lock().clone()
    }

    pub(crate) fn drop_ended(&self) {
        let now = self.clock.now();
        for rule in self.rules().values() {
            rule.keys.retain(|_, both| {
                for (held, count) in both.iter_mut().zip(&self.held) {
                    held.take_if(|held| held.until <= now).inspect(|_| _ = count.fetch_sub(1, Relaxed));
                }
                both.iter().any(Option::is_some)
            });
        }
    }

    /// The blocks and overrides in force on a rule's keys.
    pub(crate) fn keys_of(&self, rule: &RuleControls) -> Vec<KeyControl> {
        let (now, mut controls) = (self.clock.now(), Vec::new());
        for both in &rule.keys {
            controls.extend(both.iter().flatten().filter(|held| held.until > now).map(|held| (*held.control).clone()));
        }
        controls
    }
}

impl RuleControls {
    #[inline]
    pub(crate) fn was_published(&self) -> bool {
        self.was_published.load(Relaxed)
    }

    #[inline]
    pub(crate) fn published(&self) -> Override {
        self.published.load().as_deref().copied().unwrap_or_default()
    }

    /// Zero, unless the rule's counters have all been reset.
    #[inline]
    pub(crate) fn epoch(&self) -> u64 {
        self.epoch.load(Relaxed)
    }
}
