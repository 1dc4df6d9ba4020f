//! An IP address as one integer, and the IPv6 forms that carry an IPv4 client.

use std::net::{IpAddr, Ipv4Addr};

/// An IPv4 address is held as its IPv4-mapped form, so the two spellings are one value. Unlike an
/// `IpAddr`, whose bytes are unaligned, this stays in registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Address(u128);

/// The IPv4 address that an IPv6 address carries, or else the address itself.
///
/// This sees through the IPv4-mapped, -translated and -compatible forms, NAT64's two reserved
/// prefixes, 6to4 and Teredo. ISATAP is left alone, since whoever has a /64 could claim any address by it.
pub fn client_address(address: IpAddr) -> IpAddr {
    let integer = Address::from(address);
    integer.ipv4().or(integer.carried().map(|(ipv4, _)| ipv4)).map_or(address, |ipv4| Ipv4Addr::from_bits(ipv4).into())
}

impl Address {
    #[inline]
    pub(super) fn ipv4(self) -> Option<u32> {
        // This is `self.0 >> 32 == 0xffff` in two halves, which takes half the instructions.
        ((self.0 >> 64) as u64 | (self.0 as u64 >> 32 ^ 0xffff) == 0).then_some(self.0 as u32)
    }

    /// The IPv4 address in a transition form, and how many leading bits it takes to hold it.
    pub(super) fn carried(self) -> Option<(u32, u8)> {
        let last = self.0 as u32;
        match (self.0 >> 96, self.0 >> 32) {
            // `::a.b.c.d`, but not `::` or `::1`.
            (_, 0) => (last >> 24 != 0).then_some((last, 128)),
            (_, 0xffff_0000 | 0x0064_ff9b_0000_0000_0000_0000) => Some((last, 128)),
            (0x0064_ff9b, _) if self.0 >> 80 & 0xffff == 1 => Some((self.behind_local_nat64_prefix(), 128)),
            (0x2001_0000, _) => Some((!last, 128)),
            (0x2002_0000..=0x2002_ffff, _) => Some(((self.0 >> 80) as u32, 48)),
            _ => None,
        }
    }

    /// RFC 6052 puts the address right after a prefix of 48, 56, 64 or 96 bits, skips bits 64 to
    /// 71, and fills up with zeros. The zeros show the prefix's length.
    fn behind_local_nat64_prefix(self) -> u32 {
        let without_gap = self.0 >> 64 << 56 | self.0 & ((1 << 56) - 1);
        let zeros = [40, 32, 24].into_iter().find(|zeros| without_gap.trailing_zeros() >= *zeros);
        (without_gap >> zeros.unwrap_or(0)) as u32
    }

    #[inline]
    pub(super) fn from_ipv4(address: u32) -> Self {
        Self(0xffff << 32 | u128::from(address))
    }

    /// The first `prefix` bits of an IPv6 address, and zeros.
    #[inline]
    pub(super) fn network(self, prefix: u8) -> u128 {
        self.0 & (u128::MAX << (128 - prefix))
    }
}

impl From<IpAddr> for Address {
    #[inline]
    fn from(address: IpAddr) -> Self {
        match address {
            IpAddr::V4(address) => Self::from_ipv4(address.to_bits()),
            IpAddr::V6(address) => Self(address.to_bits()),
        }
    }
}
