//! The four algorithms, as pure functions of state, time and cost.
//!
//! `store/redis/decide.lua` is their one second copy. A change here is a change there.

mod awaited;
mod batch;
mod bucket;
mod codec;
mod copy;
mod held;
mod hits;
mod lease;
pub(crate) mod little_endian;
mod older;
mod state;

pub(crate) use awaited::{AWAITED_WAIT, LAST_TAG, LEAST_HOLD};
pub use batch::charge_all;
pub use codec::CorruptState;
#[cfg(feature = "postgres")]
pub(crate) use codec::fence;
pub(crate) use held::{Held, Workspace};
pub use state::State;

use crate::{clock::Micros, grammar::Algorithm};

/// What one rule asks of one counter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Terms {
    /// How hits are counted.
    pub algorithm: Algorithm,
    /// The window, at least 1 ms.
    pub window: Micros,
    /// The allowance per window, at least 1.
    pub max: u64,
    /// The most that can be in use at once: a bucket's `burst`, and otherwise `max`.
    pub capacity: u64,
    /// The weight of this hit, which in a charge is at most `capacity`. Zero only reads.
    pub cost: u64,
    /// If not zero, the end of a period. A `fixed` counter then ends by that time, unless it is past.
    pub ends_at: Micros,
    /// How long a block lasts. Zero means that none starts.
    pub block: Micros,
    /// If not zero, the hit's outcome is awaited, and it counts until it is settled. That ends if no
    /// awaited hit is charged or renewed on the counter for this long, or for 15 s if that is longer.
    pub hold: Micros,
    /// Zero, unless a success clears the counter. In a settlement it is then a tag from 1 to 1023
    /// for the way in which the key was spelled.
    pub spelling: u16,
    /// Whether a block starts at [`Settlement::Keep`], and not at a refusal. The hit is then awaited.
    pub blocks_on_keep: bool,
    /// Whether the rest of the batch goes ahead even if this charge does not fit.
    pub shadow: bool,
    /// If not zero, the cost is a lease, which an instance hands out over up to this many milliseconds.
    /// A store may ignore this, and then gives no [`Verdict::lease`].
    pub lease_ms: u16,
}

impl Terms {
    /// A hit of cost 1 on a plain rule.
    pub const fn new(algorithm: Algorithm, max: u64, window: Micros) -> Self {
        Self {
            algorithm,
            window,
            max,
            capacity: max,
            cost: 1,
            ends_at: 0,
            block: 0,
            hold: 0,
            spelling: 0,
            blocks_on_keep: false,
            shadow: false,
            lease_ms: 0,
        }
    }

    /// Sets the capacity too, so a bucket's `burst` comes after this. A `max` of 0 leaves no capacity.
    #[inline]
    pub(crate) fn set_max(&mut self, max: u64) {
        (self.max, self.capacity) = (max.max(1), max);
    }
}

/// A counter's answer to one charge or settlement. A store with algorithms of its own fills in a
/// `Verdict::default()`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Verdict {
    /// Whether this counter had room. The batch may still have been refused by another.
    pub fits: bool,
    /// Whether a block is in force.
    pub blocked: bool,
    /// The allowance in use afterwards.
    pub used: u64,
    /// The time until more allowance returns, or zero if none is in use.
    pub reset: Micros,
    /// The time until the same cost fits again, or zero if it does now. If only awaited hits stand
    /// in its way, it is a second.
    pub wait: Micros,
    /// Present if a hit was recorded, or if a settlement added weight.
    pub receipt: Option<Receipt>,
    /// For how many microseconds a lease may be handed out. The hit counts as if all of it came at that end.
    pub lease: u32,
}

impl Default for Verdict {
    /// A constant is written straight into a new claim, where a derived default passes through the stack.
    #[inline]
    fn default() -> Self {
        const { Self { fits: false, blocked: false, used: 0, reset: 0, wait: 0, receipt: None, lease: 0 } }
    }
}

impl Verdict {
    /// The allowance left out of `capacity`.
    #[inline]
    pub fn remaining(&self, capacity: u64) -> u64 {
        if self.blocked { 0 } else { capacity.saturating_sub(self.used) }
    }
}

/// Identifies one recorded hit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Receipt {
    /// Changes whenever the counter starts from empty, so that a cleared hit is not refunded.
    pub generation: u32,
    /// The time under which the hit was recorded.
    pub at: Micros,
}

impl Receipt {
    /// A receipt that names no hit.
    pub(crate) fn of_nothing() -> Self {
        Self { generation: fastrand::u32(..), at: 0 }
    }
}

/// What becomes of a counter after its charge.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Settlement {
    /// Takes the hit back, unless it has expired or been cleared.
    Refund(Receipt),
    /// Counts an awaited hit from now on. That starts a block if kept hits have used up the allowance.
    Keep(Receipt),
    /// Takes an awaited hit back. If all kept hits have its spelling, they and the block go too.
    Forgive(Receipt),
    /// Says that the counter's awaited hits are still awaited.
    Renew,
    /// Adds the cost to the hit, or as a new hit if that one is gone. It may overdraw the counter.
    Add(Receipt),
    /// Takes the hit back if it is there, and records it anew whether or not it fits.
    Move(Receipt),
    /// Changes nothing, and tells how long the cost would have to wait.
    Read,
    /// Empties the counter and lifts its block.
    Clear,
}

impl Settlement {
    /// Whether allowance may come back early through it.
    pub(crate) fn may_free(self) -> bool {
        matches!(self, Self::Refund(_) | Self::Forgive(_) | Self::Clear)
    }
}
