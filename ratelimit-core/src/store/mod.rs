//! Where counters live, and what it takes to write another such place.

mod digest;
mod error;
#[cfg(any(feature = "redis", feature = "postgres"))]
mod job;
mod memory;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(any(feature = "redis", feature = "postgres"))]
mod pulse;
#[cfg(feature = "redis")]
mod redis;
mod url;

use std::{sync::Arc, time::Duration};

pub use async_trait::async_trait;
use base64::{Engine as _, engine::general_purpose::URL_SAFE_NO_PAD};
pub(crate) use digest::{digest, recent_digest};
pub use error::{StoreError, StoreErrorKind};
pub use memory::MemoryStore;
pub(crate) use memory::{CounterId, MemoryCharge};
pub(crate) use url::open;

#[cfg(feature = "postgres")]
pub use self::postgres::PostgresStore;
#[cfg(feature = "redis")]
pub use self::redis::RedisStore;
use crate::rule::CounterSet;
pub use crate::{
    algorithm::{CorruptState, Receipt, Settlement, State, Terms, Verdict, charge_all},
    clock::Micros,
    records::{Book, Page, Record},
};

pub(crate) const DEFAULT_PREFIX: &str = "ratelimit";

/// A place for counters.
///
/// The deadline, the breaker and `on_error` are applied around every store, so one only has to
/// answer or fail. It must never repeat a call whose outcome it does not know.
/// `conformance::run`, behind the `conformance` feature, tests an implementation.
#[async_trait]
pub trait Store: Send + Sync + 'static {
    /// Charges every counter or none, as [`charge_all`] does, on the store's own clock. Returns a
    /// verdict for each charge, in order.
    ///
    /// # Errors
    ///
    /// If the store cannot answer. Each rule's `on_error` then decides.
    async fn charge(&self, charges: &[Charge]) -> Result<Vec<Verdict>, StoreError>;

    /// Settles one counter, as [`State::settle`] does.
    ///
    /// # Errors
    ///
    /// If the store cannot answer. The charge then stays.
    async fn settle(&self, charge: &Charge, settlement: Settlement) -> Result<Verdict, StoreError>;

    /// A number that changes whenever the server that these charges wait for answers any call.
    ///
    /// A store that queues calls gives this, so that a wait behind others is not taken for an
    /// outage. By default, each call must be answered within `store_timeout`.
    fn progress(&self, _charges: &[Charge]) -> u64 {
        0
    }

    /// Writes records in one step, for the calls that act on every instance.
    ///
    /// # Errors
    ///
    /// If the store cannot answer. By default, an error of the kind [`Unsupported`](StoreErrorKind::Unsupported).
    async fn write_records(&self, _book: &Book, _records: &[Record]) -> Result<(), StoreError> {
        Err(lacks_records())
    }

    /// Reads the next records after a serial number. Each instance asks a few times a second.
    ///
    /// # Errors
    ///
    /// As for [`write_records`](Self::write_records).
    async fn read_records(&self, _book: &Book, _after: u64) -> Result<Page, StoreError> {
        Err(lacks_records())
    }

    /// A [`MemoryStore`] returns itself, so that a limiter calls it with no future and no deadline.
    fn as_memory(&self) -> Option<&MemoryStore> {
        None
    }
}

fn lacks_records() -> StoreError {
    StoreError::new("this store cannot reach other instances; implement `Store::write_records` and `read_records`")
        .with_kind(StoreErrorKind::Unsupported)
}

#[async_trait]
impl<S: Store + ?Sized> Store for Arc<S> {
    async fn charge(&self, charges: &[Charge]) -> Result<Vec<Verdict>, StoreError> {
        (**self).charge(charges).await
    }

    async fn settle(&self, charge: &Charge, settlement: Settlement) -> Result<Verdict, StoreError> {
        (**self).settle(charge, settlement).await
    }

    fn progress(&self, charges: &[Charge]) -> u64 {
        (**self).progress(charges)
    }

    async fn write_records(&self, book: &Book, records: &[Record]) -> Result<(), StoreError> {
        (**self).write_records(book, records).await
    }

    async fn read_records(&self, book: &Book, after: u64) -> Result<Page, StoreError> {
        (**self).read_records(book, after).await
    }

    fn as_memory(&self) -> Option<&MemoryStore> {
        (**self).as_memory()
    }
}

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
    /// The counter's stored key: `<prefix>:v1:<22 characters of base64url>`.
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

    pub(crate) fn write_key(&self, key: &mut String) {
        key.extend([self.prefix, ":v1:"]);
        URL_SAFE_NO_PAD.encode_string(self.digest.to_be_bytes(), key);
    }
}
