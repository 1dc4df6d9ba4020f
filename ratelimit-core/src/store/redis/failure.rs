//! How a call to Redis can fail.

use redis::{ErrorKind, RedisError, ServerErrorKind};

use crate::store::{StoreError, StoreErrorKind};

#[derive(Clone)]
pub(super) enum Failure {
    /// Nothing ran: the key's slot is at this host and port, for good or while it migrates.
    Redirected {
        address: (String, u16),
        is_for_good: bool,
    },
    /// Nothing ran: the server is sharded, and the call had keys of several slots.
    Sharded,
    Failed(StoreError),
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        Self::Failed(error)
    }
}

impl From<Failure> for StoreError {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Failed(error) => error,
            Failure::Redirected { .. } | Failure::Sharded => {
                Self::new("Redis is sharded, which does not work under Sentinel; use a redis+cluster:// URL")
            }
        }
    }
}

impl From<RedisError> for Failure {
    fn from(error: RedisError) -> Self {
        // Proxies word this in their own ways.
        if ["CROSSSLOT", "same slot"].iter().any(|words| error.to_string().contains(words)) {
            return Self::Sharded;
        }
        let address = error.redirect_node().and_then(|(address, _slot)| {
            let (host, port) = address.rsplit_once(':')?;
            Some((host.to_owned(), port.parse().ok()?))
        });
        let is_for_good = error.kind() == ErrorKind::Server(ServerErrorKind::Moved);
        address.map_or_else(|| failed(error).into(), |address| Self::Redirected { address, is_for_good })
    }
}

pub(super) fn failed(error: RedisError) -> StoreError {
    failed_to("Redis", error)
}

pub(super) fn failed_to(context: &str, error: RedisError) -> StoreError {
    let is_answer = error.code().is_some() || error.kind() == ErrorKind::AuthenticationFailed;
    let kind = if is_answer { StoreErrorKind::Server } else { StoreErrorKind::Connection };
    StoreError::caused_by(context, &error).with_kind(kind).with_source(error)
}

/// Whether nothing ran because only some of the call's keys have moved to another node.
pub(super) fn is_split(error: &StoreError) -> bool {
    std::error::Error::source(error).and_then(|it| it.downcast_ref::<RedisError>()?.code()) == Some("TRYAGAIN")
}
