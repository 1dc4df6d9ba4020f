//! Tests of the grammar, the algorithms and the stored form.

mod grammar;
mod properties;
mod stored_state;
