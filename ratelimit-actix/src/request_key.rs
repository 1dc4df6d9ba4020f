//! Reading a rule's key from a request. Each value is the one that the handler would get.

use std::{borrow::Cow, sync::Once};

use actix_web::{
    HttpRequest,
    http::{Method, header::COOKIE},
};
use percent_encoding::percent_decode_str;
use ratelimit_core::{
    Rule, Value,
    adapter::{BadValue, Counter, Key},
    grammar::{Placeholder, Source},
};

use crate::{Limiter, routes::Routes};

/// One request, as one layer sees it.
pub(crate) struct Reader<'a> {
    pub limiter: &'a Limiter,
    pub request: &'a HttpRequest,
    /// A guard's, since the router may not have run. A handler knows its route.
    pub routes: Option<&'a Routes>,
}

impl Reader<'_> {
    /// The rule's counter for this request, or `None` if its address is exempt. The error is the
    /// placeholder for which there is neither a value nor an address. `lacked_identity` is set if
    /// an `Identity` would have been used.
    #[inline(always)]
    pub(crate) fn counter<'v>(
        &self,
        rule: &Rule,
        argument: impl Fn(u32) -> Value<'v>,
        lacked_identity: &mut bool,
    ) -> Result<Option<Counter>, &'static Placeholder> {
        let limiter = self.limiter;
        if let [placeholder] = rule.key().placeholders() {
            let is_address = match &placeholder.source {
                Source::Client if limiter.has_no_identity(self.request) => {
                    *lacked_identity = true;
                    true
                }
                source => matches!(source, Source::Ip),
            };
            if is_address && let Some(address) = limiter.address(self.request) {
                return Ok(limiter.counter_of_address(rule, address));
            }
            if let Some(counter) = self.counter_of_text(placeholder, &argument) {
                return Ok(Some(counter));
            }
        }
        let mut key = limiter.engine().key();
        self.fill(&mut key, rule, &argument, lacked_identity)?;
        Ok(limiter.counter_of_key(rule, &key))
    }

    #[inline(always)]
    fn counter_of_text<'v>(&self, placeholder: &Placeholder, argument: impl Fn(u32) -> Value<'v>) -> Option<Counter> {
        let text = match &placeholder.source {
            Source::Header(name) => self.request.headers().get(name.as_str())?.as_bytes(),
            Source::Body(_) | Source::Argument(_) => match argument(0) {
                Value::Text(text) => text.as_bytes(),
                _ => return None,
            },
            _ => return None,
        };
        self.limiter.engine().counter_of_text(placeholder, text)
    }

    fn fill<'v>(
        &self,
        key: &mut Key,
        rule: &Rule,
        argument: &dyn Fn(u32) -> Value<'v>,
        lacked_identity: &mut bool,
    ) -> Result<(), &'static Placeholder> {
        for (position, placeholder) in (0..).zip(rule.key().placeholders()) {
            let pushed = match placeholder.source {
                Source::Ip => key.push(placeholder, self.address()),
                Source::Client | Source::User | Source::Tenant => {
                    self.limiter.with_identity(self.request, |identity| {
                        *lacked_identity |= identity.is_none();
                        match identity {
                            None => key.push(placeholder, self.address()),
                            Some(_) => key.push(
                                placeholder,
                                Value::Client { identity, address: self.limiter.client_ip(self.request) },
                            ),
                        }
                    })
                }
                Source::Body(_) | Source::Argument(_) => key.push(placeholder, argument(position)),
                _ => self.push_from_head(key, placeholder),
            };
            if pushed.is_err() {
                key.push_stand_in(self.limiter.client_ip(self.request).ok_or(placeholder)?);
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn address(&self) -> Value<'static> {
        self.limiter.client_ip(self.request).map_or(Value::Missing, Value::Address)
    }

    fn push_from_head(&self, key: &mut Key, placeholder: &Placeholder) -> Result<(), BadValue> {
        let request = self.request;
        let text = match &placeholder.source {
            Source::Header(name) => {
                let value = request.headers().get(name.as_str());
                return key.push(placeholder, value.map_or(Value::Missing, |value| Value::Bytes(value.as_bytes())));
            }
            Source::Method if request.method() == Method::HEAD => Some(Method::GET.as_str().into()),
            Source::Method => Some(request.method().as_str().into()),
            Source::Route => {
                return match self.routes {
                    Some(routes) => key.push(placeholder, route(routes.pattern(request).as_deref())),
                    None => key.push(placeholder, route(request.match_pattern().as_deref())),
                };
            }
            Source::Path => Some(decode(request.match_info().as_str())),
            Source::PathParameter(name) => path_parameter(request, name),
            // Of a repeated parameter, a map keeps the last, and a struct fails to parse.
            Source::Query(name) => {
                let pairs = form_urlencoded::parse(request.query_string().as_bytes());
                pairs.filter(|(key, _)| key == name).last().map(|(_, value)| value)
            }
            Source::Cookie(name) => cookie(request, name),
            _ => None,
        };
        key.push(placeholder, text.as_deref().map_or(Value::Missing, Value::Text))
    }
}

/// All unmatched paths are one route.
fn route(pattern: Option<&str>) -> Value<'_> {
    Value::Text(pattern.filter(|pattern| !pattern.is_empty()).unwrap_or("(unmatched)"))
}

/// The router has decoded everything but `%25`, `%2F` and `%2B`.
fn decode(routed: &str) -> Cow<'_, str> {
    percent_decode_str(routed).decode_utf8_lossy()
}

fn path_parameter<'a>(request: &'a HttpRequest, name: &str) -> Option<Cow<'a, str>> {
    static WARNING: Once = Once::new();
    let value = request.match_info().get(name);
    if value.is_none() {
        WARNING.call_once(|| {
            tracing::warn!(
                target: "ratelimit",
                "`<path.{name}>` is not a parameter where its rule runs, so the client address stands in; check the name, and put the rule on the handler or on the scope that declares it"
            );
        });
    }
    value.map(decode)
}

/// Picks the cookie that `HttpRequest::cookie` would, without needing actix's `cookies` feature.
fn cookie<'a>(request: &'a HttpRequest, name: &str) -> Option<Cow<'a, str>> {
    let lines = request.headers().get_all(COOKIE).filter_map(|line| str::from_utf8(line.as_bytes()).ok());
    lines.flat_map(|line| line.split(';')).find_map(|pair| {
        let (key, value) = pair.split_once('=')?;
        if percent_decode_str(key.trim()).decode_utf8().ok()? != name {
            return None;
        }
        let value = value.trim();
        let value = value.strip_prefix('"').and_then(|value| value.strip_suffix('"')).unwrap_or(value);
        percent_decode_str(value).decode_utf8().ok()
    })
}
