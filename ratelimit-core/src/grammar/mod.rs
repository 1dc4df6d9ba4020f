//! The text of a rule's options. The macros parse it at compile time and [`Rule::builder`] at run
//! time, both with this code.
//!
//! [`Rule::builder`]: crate::Rule::builder

mod choice;
mod clash;
pub mod item;
mod suggest;
mod template;
mod window;

pub use choice::{Algorithm, Count, OnError};
pub use clash::{Clash, Combination};
pub use suggest::{hint, nearest};
pub use template::{Folding, Placeholder, Source, Template};
pub use window::{LONGEST_WINDOW, check_window, is_valid_window, parse_window};

/// The most rules on one item or in one guard.
pub const MAX_RULES: usize = 32;

const MAX_NAME_BYTES: usize = 512;

/// A rule or setting that cannot work. The message names the value and the fix.
#[derive(Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(String);

impl ConfigError {
    /// An error with this message.
    pub fn new(message: impl Into<String>) -> Self {
        Self(message.into())
    }
}

// `main` and `unwrap` print `Debug`, and the reader needs the sentence.
impl std::fmt::Debug for ConfigError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl From<ConfigError> for std::io::Error {
    fn from(error: ConfigError) -> Self {
        Self::new(std::io::ErrorKind::InvalidInput, error)
    }
}

/// Returns a [`ConfigError`] with a formatted message.
#[doc(hidden)]
#[macro_export]
macro_rules! bail {
    ($($message:tt)+) => {
        return Err($crate::grammar::ConfigError::new(format!($($message)+)))
    };
}

/// Checks a rule's name, and trims it.
pub fn parse_name(name: &str) -> Result<&str, ConfigError> {
    let name = name.trim();
    if name.is_empty() {
        bail!("`name` is empty; name the rule after what it protects, such as \"login\"");
    }
    if name.len() > MAX_NAME_BYTES {
        bail!("`name` is {} bytes long; shorten it to {MAX_NAME_BYTES}", name.len());
    }
    Ok(name)
}

/// Checks that `max`, `burst` or `cost` lies between `least` and `u32::MAX`.
pub fn check_amount(option: &str, value: i128, least: u32) -> Result<u32, ConfigError> {
    match u32::try_from(value) {
        Ok(amount) if amount >= least => Ok(amount),
        _ => bail!("`{option}` is {value}; use a whole number from {least} to {}", u32::MAX),
    }
}
