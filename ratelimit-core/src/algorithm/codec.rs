//! Version 1 of the stored format, which `docs/format.md` describes.

use super::{
    bucket::LONGEST_REFILL,
    little_endian::{put, take},
    older::Hit,
    state::State,
};
use crate::clock::{Micros, SECOND};

const VERSION: u64 = 1;
const HEADER_BYTES: usize = 42;
const HIT_BYTES: usize = 11;

/// A hit further ahead than this is damage and not a clock step, and would refuse for ever.
const LARGEST_CLOCK_STEP: Micros = 86_400 * SECOND;

/// Stored bytes that are not a counter of a known version. A store starts that counter afresh.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a stored counter is corrupt or of an unknown version")]
pub struct CorruptState;

impl State {
    /// The stored form.
    pub fn to_bytes(&self) -> Vec<u8> {
        let empty = Default::default();
        let extra = self.extra.as_deref().unwrap_or(&empty);
        let mut bytes = Vec::with_capacity(HEADER_BYTES + HIT_BYTES * extra.older.hits().len());
        put(
            &mut bytes,
            [(VERSION, 1), (self.generation.into(), 4), (self.used().into(), 4), (extra.pending.into(), 4)],
        );
        put(&mut bytes, [(extra.rate.into(), 4), (extra.blocked_until, 7), (extra.credit, 7)]);
        for hit in [&Hit { at: self.at, count: self.count }].into_iter().chain(extra.older.hits()) {
            put(&mut bytes, [(hit.at, 7), (hit.count.into(), 4)]);
        }
        bytes
    }

    /// Reads the stored form, and checks that it could have been written by `now`.
    pub fn from_bytes(bytes: &[u8], now: Micros) -> Result<Self, CorruptState> {
        if bytes.len() < HEADER_BYTES || !(bytes.len() - HEADER_BYTES).is_multiple_of(HIT_BYTES) {
            return Err(CorruptState);
        }
        let [version, generation, used, pending, rate, blocked_until, credit] = take(bytes, [1, 4, 4, 4, 4, 7, 7]);
        let hit = |bytes| {
            let [at, count] = take(bytes, [7, 4]);
            Hit { at, count: count as u32 }
        };
        let newest = hit(&bytes[HEADER_BYTES - HIT_BYTES..]);
        let older = bytes[HEADER_BYTES..].chunks_exact(HIT_BYTES).map(hit);
        let is_sound = version == VERSION
            && newest.at <= now + LARGEST_CLOCK_STEP
            && blocked_until <= now + LARGEST_CLOCK_STEP + LONGEST_REFILL
            && older.clone().chain([newest]).map(|hit| u64::from(hit.count)).sum::<u64>() == used
            && older.clone().chain([newest]).is_sorted_by(|a, b| a.at < b.at && a.count > 0 && b.count > 0);
        if !is_sound {
            return Err(CorruptState);
        }
        let mut state = Self { at: newest.at, count: newest.count, generation: generation as u32, extra: None };
        let extra = state.extra();
        extra.pending = pending as u32;
        extra.rate = rate as u32;
        extra.blocked_until = blocked_until;
        extra.credit = credit;
        older.for_each(|hit| extra.older.push(hit));
        Ok(state)
    }
}
