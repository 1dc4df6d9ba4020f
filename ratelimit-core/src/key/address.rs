//! An IP address as one integer.

use std::net::{IpAddr, Ipv6Addr};

use super::Kind;

/// An IPv4 address is held as its IPv4-mapped form, so the two spellings are one value. Unlike an
/// `IpAddr`, this stays in registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Address(u128);

impl Address {
    /// Reads the bytes of a key that is this address. Most keys are one, and need no buffer.
    #[inline(always)]
    pub(crate) fn with_key_bytes<R>(self, ipv6_prefix: u8, read: impl FnOnce(&[u8]) -> R) -> R {
        if let Some(ipv4) = self.ipv4() {
            let [a, b, c, d] = ipv4.to_be_bytes();
            return read(&[a, b, c, d, Kind::Ipv4 as u8]);
        }
        let mut bytes = [Kind::Ipv6 as u8; 17];
        bytes[..16].copy_from_slice(&(self.0 & (u128::MAX << (128 - ipv6_prefix))).to_be_bytes());
        read(&bytes)
    }

    #[inline(always)]
    fn ipv4(self) -> Option<u32> {
        (self.0 >> 32 == 0xffff).then_some(self.0 as u32)
    }
}

impl From<IpAddr> for Address {
    #[inline(always)]
    fn from(address: IpAddr) -> Self {
        Self(match address {
            IpAddr::V4(address) => 0xffff << 32 | u128::from(address.to_bits()),
            IpAddr::V6(address) => address.to_bits(),
        })
    }
}

impl From<Address> for IpAddr {
    #[inline]
    fn from(address: Address) -> Self {
        Ipv6Addr::from_bits(address.0).to_canonical()
    }
}
