//! Boxing a response's body, which most already are.
//!
//! actix takes a response apart even to find that out, which costs as much as a decision's lock and hash together.

use std::any::Any;

/// The value, if it is a `Boxed` already.
#[inline]
pub(crate) fn already_boxed<Boxed: 'static>(value: &mut impl Any) -> Option<&mut Boxed> {
    (value as &mut dyn Any).downcast_mut()
}
