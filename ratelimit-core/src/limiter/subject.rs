//! Where a call's values come from.

use std::{any::Any, net::IpAddr, time::Duration};

use crate::{
    grammar::{PerRequest, Placeholder},
    key::{KeyValue, KeyValues, OwnedValue, Value},
};

/// What a rule is applied to: a request, a handler's arguments, or values given in a call.
///
/// An adapter for a framework implements this and passes it to [`Permit::decide`](crate::Permit::decide).
/// A subject is a reference, or a few of them.
pub trait Subject: Copy {
    /// Ends the message for a placeholder that has neither a value nor an address to stand in.
    const ADVICE_IF_MISSING: &str = "pass a value, or the client's address in its place";

    /// Calls `read` with the value of the key's placeholder at `position`.
    fn with_value<R>(&self, position: usize, placeholder: &Placeholder, read: impl FnOnce(Value<'_>) -> R) -> R;

    /// Hands each value of a computed key to `each`, and returns whether it has them. If not, the
    /// rule's closure is called with the [`request`](Self::request).
    fn each_computed_value(&self, _each: &mut dyn FnMut(Value<'_>)) -> bool {
        false
    }

    /// How many values there are, if they are given in order and not looked up.
    fn value_count(&self) -> Option<usize> {
        None
    }

    /// The client's address, which stands in for a missing value.
    fn address(&self) -> Option<IpAddr> {
        None
    }

    /// The subject's own number for an option, which replaces the rule's. For `when`, zero is false.
    fn amount(&self, _option: PerRequest) -> Option<i64> {
        None
    }

    /// The subject's own `wait`, which replaces the rule's. It is at most a day.
    fn wait(&self) -> Option<Duration> {
        None
    }

    /// What the rule's closures are called with.
    fn request(&self) -> &dyn Any {
        &()
    }
}

/// The subject of a direct call, a `peek` or a `reset`.
pub(super) struct Given<V> {
    pub values: V,
    /// In the order of [`PerRequest`].
    pub amounts: [Option<i64>; 5],
}

impl<V> Given<V> {
    #[inline]
    pub(super) fn new(values: V) -> Self {
        Self { values, amounts: [None; 5] }
    }
}

impl<V: KeyValues> Given<V> {
    pub(super) fn to_owned(&self) -> Given<OwnedValues> {
        Given { values: OwnedValues(self.values.values().map(OwnedValue::from).collect()), amounts: self.amounts }
    }
}

pub(super) struct OwnedValues(pub Vec<OwnedValue>);

impl KeyValues for OwnedValues {
    fn values(&self) -> impl ExactSizeIterator<Item = Value<'_>> {
        self.0.iter().map(OwnedValue::value)
    }
}

/// Given values, and the call's `wait`.
impl<V: KeyValues> Subject for (&Given<V>, Option<Duration>) {
    #[inline]
    fn with_value<R>(&self, position: usize, _: &Placeholder, read: impl FnOnce(Value<'_>) -> R) -> R {
        read(self.0.values.values().nth(position).unwrap_or(Value::Missing))
    }

    fn each_computed_value(&self, each: &mut dyn FnMut(Value<'_>)) -> bool {
        self.0.values.values().for_each(each);
        true
    }

    fn value_count(&self) -> Option<usize> {
        Some(self.0.values.values().len())
    }

    fn amount(&self, option: PerRequest) -> Option<i64> {
        self.0.amounts[option as usize]
    }

    fn wait(&self) -> Option<Duration> {
        self.1
    }
}
