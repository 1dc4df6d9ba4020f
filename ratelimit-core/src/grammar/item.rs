//! How generated code and the runtime number what a handler's arguments give to its rules.
//!
//! An item is a rule's [`base`] joined with a placeholder's position, or with one of these.

/// The rule's `max`.
pub const MAX: u32 = 0xfd;
/// The rule's `cost`.
pub const COST: u32 = 0xfe;
/// The rule's `when`.
pub const WHEN: u32 = 0xff;

/// The number from which a rule's items count.
#[inline]
pub fn base(layer: u32, rule: u32) -> u32 {
    layer << 16 | rule << 8
}
