//! Checks on options that are constants, which the compiler runs.

use ratelimit_core::adapter::Integer;

/// Keeps an `as` cast from accepting a float or a `bool`.
pub const fn integer<T: Integer>(value: T) -> T {
    value
}

/// A constant `max` or `burst`.
#[track_caller]
pub const fn allowance(value: i128) -> u32 {
    assert!(
        value >= 1 && value <= u32::MAX as i128,
        "this allowance is out of range; use a whole number from 1 to 4294967295"
    );
    value as u32
}

/// A constant `cost`.
#[track_caller]
pub const fn cost(value: i128) -> u32 {
    assert!(
        value >= 0 && value <= u32::MAX as i128,
        "this `cost` is out of range; use a whole number from 0 to 4294967295"
    );
    value as u32
}
