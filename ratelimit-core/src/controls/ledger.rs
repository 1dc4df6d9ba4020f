//! The latest version of each control that an instance has seen, removals included.
//!
//! A store can lose controls, or come back from a snapshot with older ones. An instance never takes an
//! older version for a newer one, and writes its own back. So all end up with the latest that any has seen.

use std::{collections::HashMap, time::Duration};

use super::Control;
use crate::{clock::Micros, records::Record};

/// A date that is later than that of the version before, and a random number that breaks ties.
type Stamp = (Micros, u32);

#[derive(serde::Serialize, serde::Deserialize)]
struct Stamped {
    stamp: Stamp,
    #[serde(flatten)]
    control: Control,
}

struct Entry {
    stamp: Stamp,
    value: String,
    keep_until: Micros,
    /// Whether the store was last seen to have this version.
    is_stored: bool,
}

#[derive(Default)]
pub(crate) struct Ledger {
    entries: HashMap<String, Entry>,
    may_have_unstored: bool,
}

impl Ledger {
    /// The control as a version after every known one, also if this instance's clock is behind.
    pub(crate) fn next_version(&self, control: Control, date: Micros) -> Record {
        let (name, keep_for) = (control.name(), control.keep_for(date));
        let after = self.entries.get(&name).map_or(0, |entry| entry.stamp.0.saturating_add(1));
        let stamped = Stamped { stamp: (date.max(after), fastrand::u32(..)), control };
        // No control holds anything that JSON cannot.
        Record { name, value: serde_json::to_string(&stamped).unwrap_or_default(), keep_for }
    }

    /// Notes a version that the store has, and returns its control if it is news.
    pub(crate) fn take_in(&mut self, value: String, date: Micros) -> serde_json::Result<Option<Control>> {
        let Stamped { stamp, control } = serde_json::from_str(&value)?;
        let (name, mut keep_until) =
            (control.name(), date.saturating_add(control.keep_for(date).as_micros() as Micros));
        if let Some(known) = self.entries.get_mut(&name) {
            if known.stamp >= stamp {
                known.is_stored = known.stamp == stamp;
                self.may_have_unstored |= !known.is_stored;
                return Ok(None);
            }
            // A removal must outlast what it removed.
            keep_until = keep_until.max(known.keep_until);
        }
        self.entries.insert(name, Entry { stamp, value, keep_until, is_stored: true });
        Ok(Some(control))
    }

    /// Notes that the store may have lost anything. Each version then counts as stored only once it is read again.
    pub(crate) fn doubt_the_store(&mut self) {
        self.entries.values_mut().for_each(|entry| entry.is_stored = false);
        self.may_have_unstored = true;
    }

    /// The versions to write back. They count as stored once they have been read again.
    pub(crate) fn unstored(&mut self, date: Micros) -> Vec<Record> {
        if !self.may_have_unstored {
            return Vec::new();
        }
        let version = |(name, entry): (&String, &Entry)| {
            let keep_for = Duration::from_micros(entry.keep_until.saturating_sub(date));
            Record { name: name.clone(), value: entry.value.clone(), keep_for }
        };
        let unstored: Vec<Record> = self.entries.iter().filter(|(_, entry)| !entry.is_stored).map(version).collect();
        self.may_have_unstored = !unstored.is_empty();
        unstored
    }

    pub(crate) fn drop_ended(&mut self, date: Micros) {
        self.entries.retain(|_, entry| entry.keep_until > date);
    }
}
