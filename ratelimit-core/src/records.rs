//! Named records beside the counters, through which instances share controls and reports.

use std::time::Duration;

/// A set of records in a store.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Book {
    /// The limiter's `key_prefix`, a colon, and `controls` or `activity`.
    pub name: String,
    /// Whether the store may drop the whole book once all its records have had their time.
    pub is_transient: bool,
}

/// A record to write. It replaces the one of its name, and is kept for at least as long as that would have been.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Record {
    /// It is never empty, and never starts with `#`.
    pub name: String,
    /// What a reader gets.
    pub value: String,
    /// The store may delete it after this long.
    pub keep_for: Duration,
}

/// Part of a book. Each record that is written gets a higher serial number than all before it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Page {
    /// A number that is new each time the book starts from nothing, or zero if there is no book.
    pub origin: u64,
    /// The highest serial number in the book.
    pub newest: u64,
    /// The serial number to which this page reaches. It is `newest` on the last page.
    pub read_to: u64,
    /// The records' values, by serial number.
    pub values: Vec<String>,
}
