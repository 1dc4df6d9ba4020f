//! What a store is asked about one counter, and that counter's stored key.

use std::time::Duration;

use base64::{Engine as _, engine::general_purpose::URL_SAFE_NO_PAD};

use crate::{
    algorithm::Terms,
    clock::Micros,
    grammar::Algorithm,
    observe::Admissions,
    rule::{CounterSet, Period},
};

/// The counters that hold the weight of other counters' leases. No rule can have this name, which is not trimmed.
pub(crate) static SHARES: CounterSet = CounterSet {
    name: " leases",
    algorithm: Algorithm::Sliding,
    // A lease's life, and 100 ms for its rest to reach the store.
    window: 350_000,
    period: Period::Rolling,
    index: 0,
    name_index: 0,
    admissions: Admissions::new(),
};

/// What turns a counter's digest into that of its leases' share, and back. An epoch changes other bits.
pub(crate) const SHARE_MASK: u128 = 1 << 127;

/// One counter, and what is asked of it.
#[derive(Clone, Debug)]
pub struct Charge {
    /// What is asked.
    pub terms: Terms,
    pub(crate) set: &'static CounterSet,
    pub(crate) prefix: &'static str,
    pub(crate) digest: u128,
    /// The limiter's `store_timeout`, by which the built-in stores pace their connections.
    #[cfg_attr(not(any(feature = "redis", feature = "postgres")), allow(dead_code))]
    pub(crate) timeout: Duration,
}

impl Charge {
    /// The counter's stored key: `<prefix>:v1:<22 characters of base64url>`. That of a counter's leases is
    /// `<prefix>:leases:{<its key>}`.
    pub fn key(&self) -> String {
        let mut key = String::with_capacity(self.prefix.len() + 26);
        self.write_key(&mut key);
        key
    }

    /// Where the counter is while its numbers pass 32 bits. The braces keep it in the same slot of a cluster.
    #[cfg(any(feature = "redis", feature = "postgres"))]
    pub(crate) fn wide_key(&self) -> String {
        format!("{}:v2:{{{}}}", self.prefix, self.key())
    }

    /// If an override has changed the window, the longer of the two. A store keeps the counter for
    /// that one, and renews its expiry at every call, so that no change of the window loses a count.
    pub fn overridden_window(&self) -> Option<Micros> {
        (self.terms.window != self.set.window).then(|| self.terms.window.max(self.set.window))
    }

    /// The digest of the counter itself, or for a share, of the counter whose leases it holds.
    pub(crate) fn main_digest(&self) -> u128 {
        if std::ptr::eq(self.set, &SHARES) { self.digest ^ SHARE_MASK } else { self.digest }
    }

    /// A share's key holds its counter's in braces, which keeps the two in one slot of a cluster.
    pub(crate) fn write_key(&self, key: &mut String) {
        let (digest, is_share) = (self.main_digest(), self.main_digest() != self.digest);
        if is_share {
            key.extend([self.prefix, ":leases:{"]);
        }
        key.extend([self.prefix, ":v1:"]);
        URL_SAFE_NO_PAD.encode_string(digest.to_be_bytes(), key);
        key.extend(is_share.then_some('}'));
    }
}
