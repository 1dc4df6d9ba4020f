//! A request as the subject of a rule. Each value is the one that the handler would get.

use std::{any::Any, borrow::Cow, cell::Cell, net::IpAddr};

use actix_web::{
    HttpRequest,
    http::{Method, header::COOKIE},
};
use percent_encoding::percent_decode_str;
use ratelimit_core::{
    Subject, Value,
    grammar::{Item, PerRequest, Placeholder, Source},
};

use crate::{Limiter, routes::Routes};

/// Reads one [`Item`] from a handler's extracted arguments, by its number, if they hold it.
pub(crate) type Arguments<'a> = &'a dyn Fn(usize, &mut dyn FnMut(Value<'_>)) -> Option<Value<'a>>;

/// A handler's arguments, as one of its rules sees them.
#[derive(Clone, Copy)]
pub(crate) struct RuleArguments<'a> {
    pub read: Option<Arguments<'a>>,
    pub layer: usize,
    pub rule: usize,
}

impl<'a> RuleArguments<'a> {
    pub(crate) const NONE: Self = Self { read: None, layer: 0, rule: 0 };

    #[inline]
    fn get(self, item: Item) -> Option<Value<'a>> {
        self.read?(item.number(self.layer, self.rule), &mut |_| {})
    }
}

#[derive(Clone, Copy)]
pub(crate) struct RequestSubject<'a, 'v> {
    pub limiter: &'a Limiter,
    pub request: &'a HttpRequest,
    /// A guard's, since the router may not have run. A handler knows its route.
    pub routes: Option<&'a Routes>,
    pub arguments: RuleArguments<'v>,
    /// Set if a placeholder would have used an `Identity`.
    pub lacked_identity: &'a Cell<bool>,
}

impl Subject for RequestSubject<'_, '_> {
    const ADVICE_IF_MISSING: &'static str = "the request has no client address to stand in. On a unix socket, set \
        `trusted_proxies([\"unix\"])` and have the proxy send the address; in a test, use `Limiter::for_tests()`.";

    #[inline]
    fn with_value<R>(&self, position: usize, placeholder: &Placeholder, read: impl FnOnce(Value<'_>) -> R) -> R {
        let is_anonymous = matches!(placeholder.source(), Source::Client) && self.limiter.has_no_identity(self.request);
        if is_anonymous {
            self.lacked_identity.set(true);
        } else if !matches!(placeholder.source(), Source::Ip) {
            return self.with_other_value(position, placeholder, read);
        }
        match self.address() {
            Some(address) => read(Value::Address(address)),
            None => read(Value::Missing),
        }
    }

    fn each_computed_value(&self, each: &mut dyn FnMut(Value<'_>)) -> bool {
        let RuleArguments { read, layer, rule } = self.arguments;
        read.and_then(|read| read(Item::Placeholder(0).number(layer, rule), each)).is_some()
    }

    #[inline]
    fn address(&self) -> Option<IpAddr> {
        self.limiter.address(self.request)
    }

    #[inline]
    fn amount(&self, option: PerRequest) -> Option<i64> {
        if let Value::Integer(amount) = self.arguments.get(Item::Option(option))? { Some(amount) } else { None }
    }

    fn request(&self) -> &dyn Any {
        self.request
    }
}

impl RequestSubject<'_, '_> {
    #[inline(never)]
    fn with_other_value<R>(self, position: usize, placeholder: &Placeholder, read: impl FnOnce(Value<'_>) -> R) -> R {
        match placeholder.source() {
            Source::Client | Source::User | Source::Tenant => self.limiter.with_identity(self.request, |identity| {
                self.lacked_identity.update(|lacked| lacked || identity.is_none());
                read(Value::Client { identity, address: self.address() })
            }),
            _ if let Some(value) = self.arguments.get(Item::Placeholder(position)) => read(value),
            Source::Header(name) => {
                read(self.request.headers().get(name.as_str()).map_or(Value::Missing, |it| Value::Bytes(it.as_bytes())))
            }
            Source::Route => match self.routes {
                Some(routes) => read(route(routes.pattern(self.request).as_deref())),
                None => read(route(self.request.match_pattern().as_deref())),
            },
            Source::Cookie(name) => match cookie(self.request, name) {
                Some((text, untrimmed)) if text != untrimmed => {
                    read(Value::Moved { text: &text, in_format_1: &untrimmed })
                }
                found => read(found.as_ref().map_or(Value::Missing, |(text, _)| Value::Text(text))),
            },
            source => read(self.text(source).as_deref().map_or(Value::Missing, Value::Text)),
        }
    }

    fn text(&self, source: &Source) -> Option<Cow<'_, str>> {
        let request = self.request;
        match source {
            Source::Method if request.method() == Method::HEAD => Some(Method::GET.as_str().into()),
            Source::Method => Some(request.method().as_str().into()),
            Source::Path => Some(decode(request.match_info().as_str())),
            Source::PathParameter(name) => self.path_parameter(name),
            // Of a repeated parameter, a map keeps the last, and a struct fails to parse.
            Source::Query(name) => {
                let pairs = form_urlencoded::parse(request.query_string().as_bytes());
                pairs.filter(|(key, _)| key == name).last().map(|(_, value)| value)
            }
            _ => None,
        }
    }

    fn path_parameter(&self, name: &str) -> Option<Cow<'_, str>> {
        let value = self.request.match_info().get(name);
        if value.is_none() {
            self.limiter.logged().unknown_path_parameter.call_once(|| {
                tracing::warn!(
                    target: "ratelimit",
                    "`<path.{name}>` is not a parameter where its rule runs, so the client address stands in; check the name, and put the rule on the handler or on the scope that declares it"
                );
            });
        }
        value.map(decode)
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

/// Picks the cookie that `HttpRequest::cookie` would, without needing actix's `cookies` feature.
/// Returns its value, and that value with the white space inside its quotes.
fn cookie<'a>(request: &'a HttpRequest, name: &str) -> Option<(Cow<'a, str>, Cow<'a, str>)> {
    let lines = request.headers().get_all(COOKIE).map(|line| str::from_utf8(line.as_bytes()));
    // One line that is not UTF-8 hides all cookies from the handler.
    request.headers().get_all(COOKIE).try_for_each(|line| str::from_utf8(line.as_bytes()).map(drop)).ok()?;
    let decode = |text: &'a str| percent_decode_str(text).decode_utf8().ok();
    lines.flatten().flat_map(|line| line.split(';')).find_map(|pair| {
        let value = pair.split_once('=').filter(|(key, _)| decode(key.trim()).is_some_and(|key| key == name))?.1.trim();
        let value = value.strip_prefix('"').and_then(|value| value.strip_suffix('"')).unwrap_or(value);
        decode(value.trim()).zip(decode(value))
    })
}
