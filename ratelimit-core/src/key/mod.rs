//! From a request's values to the bytes that identify a counter.
//!
//! Each part ends in its length and its kind, so different lists of values never give the same
//! bytes. Stored keys are digests of these bytes: `docs/format.md` pins them.

mod address;
mod fold;
mod handle;
mod identity;
mod parts;
mod unicode;
mod value;

use std::net::IpAddr;

pub(crate) use address::Address;
pub use address::client_address;
pub use handle::KeyHandle;
pub use identity::{Client, Identity};
pub(crate) use parts::Parts;
use smallvec::SmallVec;
pub(crate) use value::OwnedValue;
pub use value::{KeyValue, KeyValues, Value};

use crate::grammar::{Folding, Placeholder, Source};

type Bytes = SmallVec<[u8; 96]>;

#[derive(Clone, Copy)]
enum Kind {
    Text = 1,
    Tenant = 2,
    User = 3,
    Ipv4 = 4,
    Ipv6 = 6,
}

/// A value that cannot stand for its placeholder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum BadValue {
    /// It is absent or empty.
    Missing,
    /// `<ip>` was given something else.
    NotAnAddress,
    /// `<client>` was given text that could be an address or a user.
    Ambiguous,
}

/// How a key reads its values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reading {
    /// Folded, which names the counter.
    Folded,
    /// As format 1 folded them, which names a counter that a shared store may hold as well.
    Format1,
    /// As they were spelled.
    Verbatim,
}

/// The values of one key, folded and encoded.
#[derive(Debug)]
pub(crate) struct Key {
    bytes: Bytes,
    /// The address that the key counts.
    address: Option<Address>,
    /// Whether `bytes` hold the whole key. Until then it is at most the address.
    is_buffered: bool,
    reading: Reading,
    ipv6_prefix: u8,
    by_account: bool,
    /// How many times an address has stood in for a missing value.
    pub stand_ins: u8,
    /// Whether [`Reading::Format1`] may give other bytes.
    pub may_have_moved: bool,
}

impl Key {
    #[inline]
    pub(crate) fn new(reading: Reading, ipv6_prefix: u8) -> Self {
        let (bytes, address) = (Bytes::new(), None);
        Self {
            bytes,
            address,
            is_buffered: false,
            reading,
            ipv6_prefix,
            by_account: false,
            stand_ins: 0,
            may_have_moved: false,
        }
    }

    /// Reads the key's bytes.
    #[inline]
    pub(crate) fn with_bytes<R>(&self, read: impl FnOnce(&[u8]) -> R) -> R {
        match self.address {
            Some(address) if !self.is_buffered => with_address_bytes(address, self.ipv6_prefix, read),
            _ => read(&self.bytes),
        }
    }

    /// The address that the key counts, unless it also names an account.
    #[inline]
    pub(crate) fn counted_address(&self) -> Option<Address> {
        self.address.filter(|_| !self.by_account)
    }

    /// Appends the value of one placeholder. After an error, the key is unchanged.
    #[inline]
    pub(crate) fn push(&mut self, placeholder: &Placeholder, value: Value<'_>) -> Result<(), BadValue> {
        let Value::Address(address) = value else { return self.push_buffered(placeholder, value) };
        // Most keys are one address, which is hashed without passing through the buffer.
        let (address, is_first) = (Address::from(address), self.address.is_none() && !self.is_buffered);
        if is_first && matches!(placeholder.source, Source::Ip | Source::Client) {
            self.address = Some(self.client(address));
        } else {
            self.append_address(placeholder, address);
        }
        Ok(())
    }

    #[inline(never)]
    fn push_buffered(&mut self, placeholder: &Placeholder, value: Value<'_>) -> Result<(), BadValue> {
        self.start_buffering();
        match value {
            Value::Text(text) => self.push_text(placeholder, text),
            other => self.append(placeholder, other),
        }
    }

    fn start_buffering(&mut self) {
        if let Some(address) = self.address.filter(|_| !self.is_buffered) {
            self.push_address(address);
        }
        self.is_buffered = true;
    }

    fn append(&mut self, placeholder: &Placeholder, value: Value<'_>) -> Result<(), BadValue> {
        match (&placeholder.source, value) {
            (_, Value::Missing) => Err(BadValue::Missing),
            (_, Value::Address(address)) => {
                self.append_address(placeholder, address.into());
                Ok(())
            }
            (_, Value::Client { identity, address }) => self.push_client(placeholder, identity, address),
            (_, Value::Text(text)) => self.push_text(placeholder, text),
            (_, Value::Moved { text, in_format_1 }) => {
                self.may_have_moved = true;
                self.push_text(placeholder, if self.reading == Reading::Format1 { in_format_1 } else { text })
            }
            (_, Value::Integer(number)) => self.push_text(placeholder, itoa::Buffer::new().format(number)),
            (_, Value::Display(value)) => fold::with_text(value, |text| self.push_text(placeholder, text)),
            (_, Value::Bytes(bytes)) => match str::from_utf8(bytes) {
                Ok(text) => self.push_text(placeholder, text),
                Err(_) => {
                    let start = self.bytes.len();
                    self.bytes.extend_from_slice(bytes);
                    if placeholder.folding != Folding::Exact && self.reading != Reading::Verbatim {
                        self.bytes[start..].make_ascii_lowercase();
                    }
                    self.by_account = true;
                    self.end_part(start, Kind::Text)
                }
            },
        }
    }

    #[inline(never)]
    fn append_address(&mut self, placeholder: &Placeholder, address: Address) {
        if !matches!(placeholder.source, Source::Ip | Source::Client | Source::Computed) {
            return self.push_stand_in(address);
        }
        self.start_buffering();
        let address = self.client(address);
        self.push_address(address);
        self.address = Some(address);
    }

    /// Appends the client's address in place of a missing value.
    pub(crate) fn push_stand_in(&mut self, address: impl Into<Address>) {
        self.start_buffering();
        let address = self.client(address.into());
        self.push_address(address);
        self.by_account = true;
        self.stand_ins += 1;
    }

    /// The IPv4 address that this one carries, or else itself.
    #[inline]
    fn client(&mut self, address: Address) -> Address {
        if address.ipv4().is_some() { address } else { self.ipv6_client(address) }
    }

    fn ipv6_client(&mut self, address: Address) -> Address {
        let Some((ipv4, bits)) = address.carried() else { return address };
        // With a shorter prefix, format 1 gave different clients one counter, which is left to expire.
        let had_own_counter = self.ipv6_prefix >= bits;
        self.may_have_moved |= had_own_counter;
        if self.reading == Reading::Format1 && had_own_counter { address } else { Address::from_ipv4(ipv4) }
    }

    fn push_text(&mut self, placeholder: &Placeholder, text: &str) -> Result<(), BadValue> {
        let kind = match placeholder.source {
            Source::Ip => {
                let address = text.trim().parse().map_err(|_| BadValue::NotAnAddress)?;
                return self.append(placeholder, Value::Address(address));
            }
            Source::Client if text.trim().parse::<IpAddr>().is_ok() => return Err(BadValue::Ambiguous),
            Source::Route | Source::Path | Source::Method => return self.push_part(Kind::Text, text, placeholder),
            Source::Client | Source::User => Kind::User,
            Source::Tenant => Kind::Tenant,
            _ => Kind::Text,
        };
        self.by_account = true;
        self.push_part(kind, text, placeholder)
    }

    fn push_client(
        &mut self,
        placeholder: &Placeholder,
        identity: Option<&Identity>,
        address: Option<IpAddr>,
    ) -> Result<(), BadValue> {
        let tenant = identity.and_then(Identity::tenant_id);
        let user = identity.and_then(Identity::user_id);
        let (tenant, user, address) = match (&placeholder.source, tenant, user) {
            (Source::Tenant, Some(_), _) => (tenant, None, None),
            (Source::Computed, Some(_), None) if address.is_none() => (tenant, None, None),
            // The tenant comes along: user 7 of one tenant is not user 7 of another.
            (Source::Client | Source::User | Source::Computed, _, Some(_)) => (tenant, user, None),
            (Source::Client | Source::Computed, _, None) => (tenant, None, Some(address.ok_or(BadValue::Missing)?)),
            _ => (None, None, Some(address.ok_or(BadValue::Missing)?)),
        };
        if let Some(tenant) = tenant {
            self.push_part(Kind::Tenant, tenant, placeholder)?;
        }
        if let Some(user) = user {
            self.push_part(Kind::User, user, placeholder)?;
        }
        match address {
            Some(address) => self.append(placeholder, Value::Address(address)),
            None => {
                self.by_account = true;
                Ok(())
            }
        }
    }

    #[inline]
    fn push_part(&mut self, kind: Kind, text: &str, placeholder: &Placeholder) -> Result<(), BadValue> {
        let start = self.bytes.len();
        match self.reading {
            Reading::Folded => self.may_have_moved |= !fold::append(&mut self.bytes, text, placeholder),
            Reading::Format1 => fold::append_format_1(&mut self.bytes, text, placeholder.folding),
            Reading::Verbatim => fold::append_simple(&mut self.bytes, text, Folding::Exact),
        }
        self.end_part(start, kind)
    }

    #[inline]
    fn end_part(&mut self, start: usize, kind: Kind) -> Result<(), BadValue> {
        let length = self.bytes.len() - start;
        match u8::try_from(length) {
            Ok(0) => return Err(BadValue::Missing),
            Ok(short) => self.bytes.push(short),
            Err(_) => {
                self.bytes.extend_from_slice(&(length as u64).to_le_bytes());
                self.bytes.push(0);
            }
        }
        self.bytes.push(kind as u8);
        Ok(())
    }

    fn push_address(&mut self, address: Address) {
        with_address_bytes(address, self.ipv6_prefix, |bytes| self.bytes.extend_from_slice(bytes));
    }
}

#[inline]
fn with_address_bytes<R>(address: Address, ipv6_prefix: u8, read: impl FnOnce(&[u8]) -> R) -> R {
    if let Some([a, b, c, d]) = address.ipv4().map(u32::to_be_bytes) {
        return read(&[a, b, c, d, Kind::Ipv4 as u8]);
    }
    let mut bytes = [Kind::Ipv6 as u8; 17];
    bytes[..16].copy_from_slice(&address.network(ipv6_prefix).to_be_bytes());
    read(&bytes)
}
