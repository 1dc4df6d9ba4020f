//! Telling the application's hook, and the tracker, of each rule's decision.

use std::{fmt, sync::Arc, time::Duration};

use super::{
    Limiter,
    claim::Claim,
    refusal::{Reason, Refusal},
};
use crate::{
    key::{Key, KeyHandle, Parts},
    rule::{CounterSet, Rule},
    store::CounterId,
};

pub(super) type Hook = dyn Fn(&Decided<'_>) + Send + Sync;

/// Who wants to know of decisions. Most limiters have nobody, and then keep no key.
pub(super) struct Witnesses {
    pub hook: Option<Arc<Hook>>,
    pub is_tracking: bool,
}

/// What one rule made of one call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ruling {
    /// It was admitted, by this rule and by those checked with it.
    Admitted,
    /// This rule refused it.
    Refused(Reason),
    /// This rule would have refused it, but is a shadow rule.
    ShadowRefused(Reason),
}

/// One rule's decision, for [`LimiterBuilder::on_decision`](super::LimiterBuilder::on_decision).
pub struct Decided<'a> {
    set: &'static CounterSet,
    ruling: Ruling,
    wait: Option<Duration>,
    key: Option<&'a SeenKey>,
}

impl Decided<'_> {
    /// The rule's name.
    pub fn rule(&self) -> &'static str {
        self.set.name
    }

    /// What it decided.
    pub fn ruling(&self) -> Ruling {
        self.ruling
    }

    /// After a refusal, the rule's wait, if waiting helps.
    pub fn retry_after(&self) -> Option<Duration> {
        self.wait
    }

    /// The key, unless it could not be read or the call is checked again after a slow body.
    pub fn handle(&self) -> Option<KeyHandle> {
        self.key.map(|key| key.handle)
    }

    /// The key's values as they are counted. A key that is computed, or has a header, a cookie or
    /// `|exact`, gives none. A client chose this text, so escape it.
    pub fn values(&self) -> Option<Vec<String>> {
        self.key?.parts.as_ref().map(Parts::values)
    }
}

impl fmt::Debug for Decided<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Decided").field("rule", &self.rule()).field("ruling", &self.ruling).finish_non_exhaustive()
    }
}

/// The keys of one call, until it is concluded. It stays empty unless there are witnesses.
#[derive(Default)]
#[allow(clippy::box_collection, reason = "every call passes this along, and a null pointer costs least")]
pub(super) struct SeenKeys(Option<Box<Vec<SeenKey>>>);

struct SeenKey {
    counter: CounterId,
    handle: KeyHandle,
    parts: Option<Parts>,
}

impl SeenKeys {
    #[cold]
    #[inline(never)]
    pub(super) fn add(&mut self, rule: &Rule, key: &Key, counter: CounterId, handle: KeyHandle) {
        self.0.get_or_insert_default().push(SeenKey {
            counter,
            handle,
            parts: (!rule.key.may_be_secret()).then(|| key.parts()),
        });
    }

    /// A claim on a counter of format 1 has no key of its own, and gets its rule's.
    fn find(&self, set: &CounterSet, hash: Option<u64>) -> Option<&SeenKey> {
        let mut of_rule = self.0.as_ref()?.iter().filter(|key| key.counter.set.index == set.index);
        of_rule.clone().find(|key| Some(key.counter.hash) == hash).or(of_rule.next_back())
    }
}

impl Limiter {
    /// Tells of a claim's verdict.
    #[inline]
    pub(super) fn witness_claim(&self, claim: &Claim, keys: &SeenKeys) {
        if self.0.witnesses.is_some() {
            self.tell_of_claim(claim, keys);
        }
    }

    #[cold]
    #[inline(never)]
    fn tell_of_claim(&self, claim @ Claim { counter, .. }: &Claim, keys: &SeenKeys) {
        let ruling = match (claim.verdict.fits, claim.terms.shadow) {
            (true, _) => Ruling::Admitted,
            (false, true) => Ruling::ShadowRefused(Reason::Exhausted),
            (false, false) => Ruling::Refused(Reason::Exhausted),
        };
        let wait = (!claim.verdict.fits).then(|| Duration::from_micros(claim.wait()));
        self.tell(&Decided { set: counter.set, ruling, wait, key: keys.find(counter.set, Some(counter.hash)) });
    }

    /// Tells of a refusal that no counter gave.
    pub(super) fn witness_refusal(
        &self,
        set: &'static CounterSet,
        refusal: &Refusal,
        is_shadow: bool,
        keys: &SeenKeys,
    ) {
        let ruling = if is_shadow { Ruling::ShadowRefused } else { Ruling::Refused }(refusal.reason());
        self.tell(&Decided { set, ruling, wait: refusal.retry_after(), key: keys.find(set, None) });
    }

    fn tell(&self, decided: &Decided<'_>) {
        let Some(Witnesses { hook, is_tracking }) = &self.0.witnesses else { return };
        match decided.ruling {
            _ if !is_tracking => {}
            Ruling::Admitted => self.0.tracker.admitted(decided.set),
            Ruling::Refused(reason) | Ruling::ShadowRefused(reason) => {
                // An outage is no key's doing.
                let key = decided.key.filter(|_| matches!(reason, Reason::Exhausted | Reason::NeverFits));
                self.0.tracker.refused(decided.set, key.map(|key| (key.handle, key.parts.as_ref())));
            }
        }
        hook.iter().for_each(|hook| hook(decided));
    }
}
