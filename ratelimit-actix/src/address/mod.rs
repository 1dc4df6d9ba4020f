//! The client's address.
//!
//! Any client can send a forwarding header, so one is read only from a trusted peer, and only the
//! one that is configured: a proxy that sets one passes the others through.

mod entries;

use std::{
    cell::Cell,
    net::{IpAddr, Ipv4Addr},
    sync::{
        LazyLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use actix_web::{
    dev::RequestHead,
    http::header::{FORWARDED, HeaderName, X_FORWARDED_FOR},
};
use ratelimit_core::{AddressRanges, ConfigError};

use self::entries::Syntax;

/// How far a chain of trusted proxies is followed.
const MAX_ENTRIES: usize = 64;

#[derive(Debug, Default)]
pub(crate) struct AddressConfig {
    pub trusted_proxies: Vec<String>,
    pub trusted_hops: Option<usize>,
    pub header: Option<String>,
    pub no_peer_is_loopback: bool,
}

#[derive(Debug)]
pub(crate) struct Addresses {
    proxies: AddressRanges,
    hops: Option<usize>,
    header: HeaderName,
    no_peer: Option<IpAddr>,
    has_warned: AtomicBool,
}

impl Default for Addresses {
    fn default() -> Self {
        Self {
            proxies: AddressRanges::default(),
            hops: None,
            header: X_FORWARDED_FOR,
            no_peer: None,
            has_warned: false.into(),
        }
    }
}

impl Addresses {
    pub(crate) fn new(config: &AddressConfig) -> Result<Self, ConfigError> {
        let if_everyone =
            "any client could then forge its address, so for proxies at unknown addresses use `trusted_hops(n)`";
        let proxies = AddressRanges::parse("trusted_proxies", if_everyone, &config.trusted_proxies)?;
        let mistake = match config.trusted_hops {
            Some(_) if !proxies.is_empty() => {
                Some("both `trusted_proxies` and `trusted_hops` are set; keep one".into())
            }
            Some(hops) if !(1..=MAX_ENTRIES).contains(&hops) => Some(format!(
                "`trusted_hops` is {hops}; use the number of proxies, 1 to {MAX_ENTRIES}, or leave it out if there is none"
            )),
            None if proxies.is_empty() && config.header.is_some() => Some(
                "`client_ip_header` is set but no peer is trusted to send it; add `trusted_proxies` or `trusted_hops`"
                    .into(),
            ),
            _ => None,
        };
        mistake.map(ConfigError::new).map_or(Ok(()), Err)?;
        let header = match &config.header {
            None => X_FORWARDED_FOR,
            Some(name) => name.trim().parse().map_err(|_| {
                ConfigError::new(format!("`client_ip_header` is {name:?}; use one header name, such as \"x-real-ip\""))
            })?,
        };
        let no_peer = config.no_peer_is_loopback.then_some(Ipv4Addr::LOCALHOST.into());
        Ok(Self { proxies, hops: config.trusted_hops, header, no_peer, has_warned: false.into() })
    }

    #[inline]
    pub(crate) fn client(&self, head: &RequestHead) -> Option<IpAddr> {
        if (self.hops.is_some() || !self.proxies.is_empty()) && self.trusts(head) {
            return self.forwarded_client(head).or(self.peer(head));
        }
        if is_sampled() {
            self.warn_if_forwarded(head);
        }
        self.peer(head)
    }

    #[inline]
    fn peer(&self, head: &RequestHead) -> Option<IpAddr> {
        head.peer_addr.as_ref().map_or_else(|| self.no_peer, |peer| Some(peer.ip()))
    }

    fn trusts(&self, head: &RequestHead) -> bool {
        let is_listed = self.peer(head).is_some_and(|peer| self.proxies.contains(peer));
        self.hops.is_some() || is_listed || (head.peer_addr.is_none() && self.proxies.contains_unix())
    }

    /// The first untrusted entry, or else the last trusted one that can be read.
    #[inline(never)]
    fn forwarded_client(&self, head: &RequestHead) -> Option<IpAddr> {
        let syntax = match self.header.as_str() {
            "forwarded" => Syntax::Forwarded,
            "cloudfront-viewer-address" => Syntax::WithPort,
            _ => Syntax::Plain,
        };
        let lines = head.headers.get_all(&self.header).rev();
        let entries = lines.flat_map(|line| entries::from_right(line.as_bytes(), syntax));
        let mut nearest = None;
        for entry in entries.take(self.hops.unwrap_or(MAX_ENTRIES)) {
            match (entry, self.hops) {
                (Some(address), None) if !self.proxies.contains(address) => return entry,
                (Some(_), _) => nearest = entry,
                (None, None) => break,
                // A hop is trusted by its position, and may hide its own address.
                (None, Some(_)) => {}
            }
        }
        nearest
    }

    #[cold]
    fn warn_if_forwarded(&self, head: &RequestHead) {
        const HEADERS: [HeaderName; 6] = [
            X_FORWARDED_FOR,
            FORWARDED,
            HeaderName::from_static("x-real-ip"),
            HeaderName::from_static("cf-connecting-ip"),
            HeaderName::from_static("cloudfront-viewer-address"),
            HeaderName::from_static("true-client-ip"),
        ];
        static INTERNAL: LazyLock<AddressRanges> = LazyLock::new(|| {
            AddressRanges::parse("", "", &["loopback private 100.64.0.0/10 169.254.0.0/16 fe80::/10"])
                .unwrap_or_default()
        });
        if !self.has_warned.load(Relaxed)
            && head.peer_addr.is_none_or(|peer| INTERNAL.contains(peer.ip()))
            && let Some(header) = HEADERS.into_iter().find(|header| head.headers.contains_key(header))
            && !self.has_warned.swap(true, Relaxed)
        {
            tracing::warn!(
                target: "ratelimit",
                "`{header}` arrives from a local peer that is not trusted, so all of that proxy's clients count as one; list the proxy in `Limiter::builder().trusted_proxies([..])`"
            );
        }
    }
}

/// A worker's first requests and then a few, so that not every one pays for looking at these headers.
#[inline]
fn is_sampled() -> bool {
    // The first thousand are sampled, while the turn is below zero, and then one in 61.
    thread_local!(static TURN: Cell<i32> = const { Cell::new(-1024) });
    let turn = TURN.get();
    TURN.set(if turn < 60 { turn + 1 } else { 0 });
    turn <= 0
}
