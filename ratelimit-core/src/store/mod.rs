//! Where counters live, and what it takes to write another such place.

mod charge;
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

use std::sync::Arc;

pub use async_trait::async_trait;
pub use charge::Charge;
pub(crate) use charge::{SHARE_MASK, SHARES};
pub(crate) use digest::{digest, recent_digest};
pub use error::{StoreError, StoreErrorKind};
pub use memory::MemoryStore;
pub(crate) use memory::{CounterId, MemoryCharge};
pub(crate) use url::open;

#[cfg(feature = "postgres")]
pub use self::postgres::PostgresStore;
#[cfg(feature = "redis")]
pub use self::redis::RedisStore;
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
