//! A complete rate limiter with no knowledge of HTTP, in memory or shared through Redis or PostgreSQL.
//!
//! ```
//! use ratelimit_core::{Limiter, Reason, Rule};
//!
//! # tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
//! let limiter = Limiter::builder().build()?;
//! let mail = Rule::builder("mail").key("<recipient>").max(1).window("1h").build()?;
//!
//! limiter.check(&mail, "ann@example.com").await?;
//! let refusal = limiter.check(&mail, "Ann@Example.com").await.unwrap_err();
//! assert_eq!(refusal.reason(), Reason::Exhausted);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! # }).unwrap();
//! ```
//!
//! | To | Use |
//! |---|---|
//! | limit jobs, messages or outgoing calls | [`Limiter::check`] |
//! | limit an actix-web application | the `ratelimit-actix` crate, which wraps this one |
//! | adapt another framework | [`Permit::decide`] and [`Subject`] |
//! | keep counters somewhere else | [`Store`] |
#![cfg_attr(docsrs, feature(doc_cfg))]

pub mod grammar;

pub use grammar::{Algorithm, ConfigError, ConfigErrorKind, Count, OnError};

#[cfg(feature = "engine")]
mod activity;
#[cfg(feature = "engine")]
mod algorithm;
#[cfg(feature = "engine")]
mod background;
#[cfg(feature = "engine")]
mod clock;
#[cfg(feature = "conformance")]
pub mod conformance;
#[cfg(feature = "engine")]
mod controls;
#[cfg(feature = "engine")]
mod key;
#[cfg(feature = "engine")]
mod limiter;
#[cfg(feature = "engine")]
mod lines;
#[cfg(feature = "engine")]
mod observe;
#[cfg(feature = "engine")]
mod ranges;
#[cfg(feature = "engine")]
mod records;
#[cfg(feature = "engine")]
mod rule;
#[cfg(feature = "engine")]
mod slots;
#[cfg(feature = "engine")]
pub mod store;
#[cfg(feature = "engine")]
#[doc(hidden)]
pub mod tables;

#[cfg(feature = "engine")]
pub use self::{
    activity::{Activity, RefusedKey, Tally},
    clock::FakeClock,
    controls::{KeyControl, Override, Overrides},
    key::{Client, Identity, KeyHandle, KeyValue, KeyValues, Value, client_address},
    limiter::{
        Answer, Check, Decided, Deciding, Decision, Limiter, LimiterBuilder, OperationError, Outcome, Peek, Pending,
        Permit, Reason, Refusal, RuleInfo, Ruling, Settled, Standing, Subject, Usage,
    },
    ranges::AddressRanges,
    rule::{Amount, Rule, RuleBuilder, Span},
    store::Store,
};
