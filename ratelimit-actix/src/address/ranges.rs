//! Lists of addresses, as `trusted_proxies` and `allow` take them.

use std::{
    net::{IpAddr, Ipv4Addr},
    ops::RangeInclusive,
};

use ipnet::IpNet;
use ratelimit_core::{ConfigError, adapter::Address, bail, grammar::nearest};

const LOOPBACK: [&str; 2] = ["127.0.0.0/8", "::1"];
const PRIVATE: [&str; 4] = ["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "fc00::/7"];

#[derive(Debug, Default)]
pub(crate) struct Ranges {
    networks: Vec<RangeInclusive<Address>>,
    /// Whether a peer without an address is included.
    pub has_unix: bool,
}

impl Ranges {
    /// An entry may hold several, as an environment variable does.
    pub(crate) fn parse(option: &str, if_everyone: &str, entries: &[String]) -> Result<Self, ConfigError> {
        let mut ranges = Self::default();
        let words = entries.iter().flat_map(|entry| entry.split(|c: char| c == ',' || c.is_whitespace()));
        for word in words.filter(|word| !word.is_empty()) {
            match (word.to_ascii_lowercase().as_str(), network(word)) {
                ("loopback", _) => ranges.networks.extend(LOOPBACK.into_iter().filter_map(network).map(span)),
                ("private", _) => ranges.networks.extend(PRIVATE.into_iter().filter_map(network).map(span)),
                ("unix", _) => ranges.has_unix = true,
                (_, Some(network)) if !holds_everyone(network) => ranges.networks.push(span(network)),
                ("*", _) | (_, Some(_)) => bail!("`{option}` holds {word:?}, which is every address; {if_everyone}"),
                (other, None) => {
                    let suggestion = nearest(other, ["loopback", "private", "unix"])
                        .map(|word| format!(" (did you mean {word:?}?)"));
                    bail!(
                        "`{option}` holds {word:?}{}; use an address without a port, a range such as \"10.0.0.0/8\", \"loopback\", \"private\" or \"unix\"",
                        suggestion.unwrap_or_default()
                    )
                }
            }
        }
        Ok(ranges)
    }

    /// The loopback and private addresses.
    pub(super) fn internal() -> Self {
        Self {
            networks: LOOPBACK.into_iter().chain(PRIVATE).filter_map(network).map(span).collect(),
            ..Self::default()
        }
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.networks.is_empty() && !self.has_unix
    }

    #[inline]
    pub(crate) fn contains(&self, address: Address) -> bool {
        self.networks.iter().any(|network| network.contains(&address))
    }
}

fn holds_everyone(network: IpNet) -> bool {
    [Ipv4Addr::UNSPECIFIED, Ipv4Addr::BROADCAST].iter().all(|end| span(network).contains(&IpAddr::from(*end).into()))
}

fn span(network: IpNet) -> RangeInclusive<Address> {
    network.network().into()..=network.broadcast().into()
}

fn network(text: &str) -> Option<IpNet> {
    text.parse::<IpNet>().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)).ok()
}
