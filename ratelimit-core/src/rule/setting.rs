//! The options that may differ from one request to the next.

use std::{
    any::{Any, TypeId},
    fmt,
    num::NonZero,
    sync::Arc,
    time::SystemTime,
};

use crate::{clock::unix_micros, grammar::MAX_AMOUNT, key::Value};

/// A whole number for `max`, `concurrent`, `burst` or `cost`.
///
/// Nothing wraps. An allowance below 1 refuses, and one above 10^14 is logged and taken for 10^14. A
/// `cost` below zero or above the allowance is refused.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a `max` or a `cost`",
    label = "expected a whole number",
    note = "use any integer type; for an `Option`, add `.unwrap_or(..)`"
)]
pub trait Amount {
    /// The number, saturated.
    fn amount(&self) -> i64;
}

macro_rules! amounts {
    ($($type:ty)+) => {$(
        impl Amount for $type {
            #[inline]
            fn amount(&self) -> i64 {
                i64::try_from(*self).unwrap_or(if *self > 0 { i64::MAX } else { i64::MIN })
            }
        }

        impl Amount for NonZero<$type> {
            #[inline]
            fn amount(&self) -> i64 {
                self.get().amount()
            }
        }
    )+};
}

amounts!(u8 u16 u32 u64 u128 usize i8 i16 i32 i64 i128 isize);

impl<T: Amount> Amount for &T {
    #[inline]
    fn amount(&self) -> i64 {
        (**self).amount()
    }
}

/// A `max` or `burst` within the range that stores keep exact.
#[inline]
pub(crate) fn allowance(amount: i64) -> u64 {
    amount.clamp(0, MAX_AMOUNT as i64) as u64
}

/// A `resets_at` as a number, which is never zero and stays exact in Lua.
pub fn moment(date: impl Into<SystemTime>) -> i64 {
    unix_micros(date.into()).clamp(1, 1 << 52) as i64
}

type ComputeKey = dyn Fn(&dyn Any, &mut dyn FnMut(Value<'_>)) + Send + Sync;

/// A closure that hands over a key's values for a request of the type that it `takes`.
#[derive(Clone)]
pub(crate) struct KeySetting {
    pub takes: TypeId,
    pub compute: Arc<ComputeKey>,
}

impl fmt::Debug for KeySetting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(per request)")
    }
}

type Compute = dyn Fn(&dyn Any) -> Option<i64> + Send + Sync;

/// Where a rule gets a number. For `when`, zero is false.
#[derive(Clone)]
pub(crate) enum Setting {
    /// The option is not given, and has no default.
    Unset,
    /// The same for every request.
    Fixed(i64),
    /// From an expression that needs no request.
    Call(fn() -> i64),
    /// From a closure over a request of this type.
    Computed(TypeId, Arc<Compute>),
    /// Given by the subject, from a handler's arguments say.
    Supplied,
}

impl Setting {
    pub(crate) fn computed<R: 'static>(compute: impl Fn(&R) -> i64 + Send + Sync + 'static) -> Self {
        Self::Computed(TypeId::of::<R>(), Arc::new(move |request| request.downcast_ref().map(&compute)))
    }

    /// The number, unless it takes something other than this request.
    #[inline]
    pub(crate) fn get(&self, request: &dyn Any) -> Option<i64> {
        if let Self::Fixed(amount) = self { Some(*amount) } else { self.compute(request) }
    }

    #[cold]
    #[inline(never)]
    fn compute(&self, request: &dyn Any) -> Option<i64> {
        match self {
            Self::Call(call) => Some(call()),
            Self::Computed(_, compute) => compute(request),
            Self::Unset | Self::Fixed(_) | Self::Supplied => None,
        }
    }

    #[inline]
    pub(crate) fn fixed(&self) -> Option<u64> {
        match self {
            Self::Fixed(amount) => Some(allowance(*amount)),
            _ => None,
        }
    }

    pub(super) fn takes(&self, request: TypeId) -> bool {
        !matches!(self, Self::Computed(taken, _) if *taken != request)
    }

    pub(super) fn without_closure(&self) -> Self {
        if matches!(self, Self::Computed(..)) { Self::Supplied } else { self.clone() }
    }
}

impl fmt::Debug for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(amount) => amount.fmt(f),
            Self::Unset => f.write_str("(unset)"),
            _ => f.write_str("(per request)"),
        }
    }
}
