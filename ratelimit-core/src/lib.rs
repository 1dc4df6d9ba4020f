//! Rate-limit rules, algorithms and stores, with no knowledge of HTTP.
//!
//! Applications depend on `ratelimit-actix`, which re-exports what they need. Depend on this crate
//! to write a [`Store`].
#![cfg_attr(docsrs, feature(doc_cfg))]

#[doc(hidden)]
pub mod grammar;

pub use grammar::{Algorithm, ConfigError, Count, OnError};

macro_rules! with_engine {
    ($($item:item)+) => { $(#[cfg(feature = "engine")] $item)+ };
}

#[cfg(feature = "engine")]
mod algorithm;
#[cfg(feature = "engine")]
mod background;
#[cfg(feature = "engine")]
mod clock;
#[cfg(feature = "conformance")]
pub mod conformance;
#[cfg(feature = "engine")]
mod engine;
#[cfg(feature = "engine")]
mod key;
#[cfg(feature = "engine")]
mod observe;
#[cfg(feature = "engine")]
mod rule;
#[cfg(feature = "engine")]
mod slots;
#[cfg(feature = "engine")]
pub mod store;

with_engine! {
    pub use clock::FakeClock;
    pub use engine::{Outcome, Override, Overrides, Usage};
    pub use key::{Client, Identity, KeyValue, KeyValues, Value};
    pub use rule::{Amount, Rule, RuleBuilder, RuleInfo, Span};
    pub use store::Store;

    /// What a web framework's adapter and the macros build on. It may change in any release.
    #[doc(hidden)]
    pub mod adapter {
        pub use inventory;

        pub use crate::{
            algorithm::Admission,
            engine::{Claim, Counter, Engine, EngineConfig, Refusal, Routine, RoutineTicket, Ruling, Ticket},
            key::{Address, BadValue, Key},
            rule::{Declared, Integer, Setting, Site, Slot, Spec, SpecSpan, check_attributes},
        };
    }
}
