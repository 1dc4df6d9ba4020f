//! Lists of addresses, as `trusted_proxies` and `allow` take them.

use std::net::IpAddr;

use ipnet::IpNet;
use ratelimit_core::{ConfigError, bail, grammar::nearest};

const LOOPBACK: [&str; 2] = ["127.0.0.0/8", "::1"];
const PRIVATE: [&str; 4] = ["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "fc00::/7"];

#[derive(Debug, Default)]
pub(crate) struct Ranges {
    networks: Vec<IpNet>,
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
                ("loopback", _) => ranges.networks.extend(LOOPBACK.into_iter().filter_map(network)),
                ("private", _) => ranges.networks.extend(PRIVATE.into_iter().filter_map(network)),
                ("unix", _) => ranges.has_unix = true,
                (_, Some(network)) if network.prefix_len() > 0 => ranges.networks.push(network),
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

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.networks.is_empty() && !self.has_unix
    }

    #[inline]
    pub(crate) fn contains(&self, address: IpAddr) -> bool {
        let address = address.to_canonical();
        self.networks.iter().any(|network| network.contains(&address))
    }
}

fn network(text: &str) -> Option<IpNet> {
    let network = text.parse::<IpNet>().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)).ok()?;
    match network.addr().to_canonical() {
        mapped @ IpAddr::V4(_) if network.addr().is_ipv6() => {
            IpNet::new(mapped, network.prefix_len().checked_sub(96)?).ok()
        }
        _ => Some(network),
    }
}
