//! The IETF draft's two fields, which list every rule by name.

use std::borrow::Cow;

use actix_web::http::header::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::Standing;

const IETF_POLICY: HeaderName = HeaderName::from_static("ratelimit-policy");
const IETF_STATE: HeaderName = HeaderName::from_static("ratelimit");

/// A structured-field string is printable ASCII. Without quotes or commas, lists split simply.
const ESCAPED_IN_NAMES: &AsciiSet = &CONTROLS.add(b'"').add(b'\\').add(b',').add(b'%');

#[derive(Clone, Debug)]
pub(super) struct Policy {
    pub name: &'static str,
    pub quota: u32,
    pub window: u32,
    pub standing: Standing,
}

pub(super) fn write_policies(headers: &mut HeaderMap, policies: &[Policy]) {
    let [mut quotas, mut states] = [IETF_POLICY, IETF_STATE].map(|name| List::read(headers, name));
    for Policy { name, quota, window, standing: Standing { remaining, reset, .. } } in policies {
        let name = Cow::from(utf8_percent_encode(name, ESCAPED_IN_NAMES));
        let left = |parameters: &str| parameters.strip_prefix("a=")?.split(';').next()?.parse::<u32>().ok();
        if states.parameters_of(&name).filter_map(left).any(|left| left <= *remaining) {
            continue;
        }
        quotas.set(&name, &[(";q=", *quota), (";w=", *window)]);
        // Draft 12 reads `a` and `w`, and drafts 8 to 11 read `r` and `t`.
        states.set(&name, &[(";a=", *remaining), (";w=", *reset), (";r=", *remaining), (";t=", *reset)]);
    }
    for (name, list) in [(IETF_POLICY, quotas), (IETF_STATE, states)] {
        if let Ok(value) = HeaderValue::from_str(&list.0) {
            headers.insert(name, value);
        }
    }
}

/// A field's list of named items.
struct List(String);

impl List {
    fn read(headers: &HeaderMap, name: HeaderName) -> Self {
        let mut list = Self(String::with_capacity(128));
        headers.get_all(name).filter_map(|line| line.to_str().ok()).for_each(|line| list.next_item().push_str(line));
        list
    }

    fn items(&self) -> impl Iterator<Item = &str> {
        self.0.split_terminator(',').map(str::trim)
    }

    fn parameters_of(&self, name: &str) -> impl Iterator<Item = &str> {
        self.items().filter_map(move |item| parameters_if_named(item, name))
    }

    fn set(&mut self, name: &str, parameters: &[(&str, u32)]) {
        if self.parameters_of(name).next().is_some() {
            self.0 =
                self.items().filter(|item| parameters_if_named(item, name).is_none()).collect::<Vec<_>>().join(", ");
        }
        self.next_item().extend(["\"", name, "\""]);
        parameters.iter().for_each(|(key, value)| self.0.extend([key, itoa::Buffer::new().format(*value)]));
    }

    fn next_item(&mut self) -> &mut String {
        if !self.0.is_empty() {
            self.0.push_str(", ");
        }
        &mut self.0
    }
}

fn parameters_if_named<'a>(item: &'a str, name: &str) -> Option<&'a str> {
    item.strip_prefix('"')?.strip_prefix(name)?.strip_prefix("\";")
}
