//! A running limiter's overrides, health and leases.

use super::Limiter;
use crate::{controls::Overrides, grammar::ConfigError, store::StoreError};

/// Enough random counters to reach every node of a small cluster.
const HEALTH_CHECK_COUNTERS: usize = 24;

impl Limiter {
    /// Replaces all overrides of this limiter and its clones, from the next call on. Counts are kept.
    ///
    /// # Errors
    ///
    /// If a name is no rule's or is given twice, or a rule cannot take its changes. The previous overrides then stay in force.
    pub fn set_overrides(&self, overrides: &Overrides) -> Result<(), ConfigError> {
        self.0.rules.replace_overrides(overrides)
    }

    /// Whether the counters are in a store that can be down, and not in this process's memory.
    pub fn has_shared_store(&self) -> bool {
        self.0.shared.is_some()
    }

    /// Gives back what is left of this limiter's leases, as dropping its last clone does. Await it
    /// before the process ends, if a clone is in a `static` or may be on another thread.
    pub async fn return_leases(&self) {
        if let Some(shared) = &self.0.shared {
            shared.clone().return_leases().await;
        }
    }

    /// Charges some throwaway counters, to see whether the store works.
    ///
    /// # Errors
    ///
    /// If it fails, or takes longer than `store_timeout`. The error gives the cause.
    pub async fn health(&self) -> Result<(), StoreError> {
        match &self.0.shared {
            Some(shared) => shared.probe(HEALTH_CHECK_COUNTERS).await,
            None => Ok(()),
        }
    }
}
