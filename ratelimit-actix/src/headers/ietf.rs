//! The IETF draft's two fields, which list every rule by name.

use std::borrow::Cow;

use actix_web::http::header::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use ratelimit_core::Standing;
use sfv::{Integer, Item, List, ListEntry, ListSerializer, Parser, StringRef, key_ref, string_ref};

use super::whole_seconds;

pub(super) const POLICY: HeaderName = HeaderName::from_static("ratelimit-policy");
pub(super) const STATE: HeaderName = HeaderName::from_static("ratelimit");

/// A structured-field string is printable ASCII. Simple clients also split at quotes and commas.
const ESCAPED_IN_NAMES: &AsciiSet = &CONTROLS.add(b'"').add(b'\\').add(b',').add(b'%');

/// Adds each rule to both lists, unless an inner layer has listed it with less remaining. Names
/// that differ only in letter case are one, since some clients read them so.
pub(super) fn write(headers: &mut HeaderMap, standings: &[Standing]) {
    if standings.is_empty() {
        return;
    }
    let [mut policies, mut states] = [POLICY, STATE].map(|name| {
        headers.get_all(name).flat_map(|line| Parser::new(line).parse::<List>()).flatten().collect::<List>()
    });
    let mut own: Vec<(Cow<'_, str>, &Standing)> = Vec::with_capacity(standings.len());
    for standing in standings {
        let name = Cow::from(utf8_percent_encode(standing.rule(), ESCAPED_IN_NAMES));
        let inner = states.iter().filter_map(|entry| item_named(entry, &name)?.params.get("a")?.as_integer());
        let earlier =
            own.iter().filter(|(other, _)| other.eq_ignore_ascii_case(&name)).map(|(_, it)| integer(it.remaining()));
        if inner.chain(earlier).all(|listed| listed > integer(standing.remaining())) {
            [&mut policies, &mut states]
                .into_iter()
                .for_each(|list| list.retain(|entry| item_named(entry, &name).is_none()));
            own.retain(|(other, _)| !other.eq_ignore_ascii_case(&name));
            own.push((name, standing));
        }
    }
    let [mut policy, mut state] = [policies, states].map(|inner| {
        let mut list = ListSerializer::new();
        list.members(&inner);
        list
    });
    for (name, standing) in own.iter().filter_map(|(name, it)| Some((StringRef::from_str(name).ok()?, it))) {
        let mut quota = policy.bare_item(name);
        quota.parameter(key_ref("q"), integer(standing.max()));
        match standing.window() {
            Some(window) => quota.parameter(key_ref("w"), whole_seconds(window)),
            None if standing.is_concurrent() => quota.parameter(key_ref("qu"), string_ref("concurrent-requests")),
            None => {}
        }
        // Draft 12 reads `a` and `w`, and drafts 8 to 11 read `r` and `t`.
        let (remaining, reset) = (integer(standing.remaining()), whole_seconds(standing.reset()).into());
        let figures = [("a", remaining), ("w", reset), ("r", remaining), ("t", reset)];
        state.bare_item(name).parameters(figures.map(|(key, value)| (key_ref(key), value)));
    }
    for (name, list) in [(POLICY, policy), (STATE, state)] {
        if let Some(Ok(value)) = list.finish().map(HeaderValue::try_from) {
            headers.insert(name, value);
        }
    }
}

/// The largest amount has 15 digits, as a structured field allows.
fn integer(amount: u64) -> Integer {
    amount.try_into().unwrap_or(Integer::MAX)
}

fn item_named<'a>(entry: &'a ListEntry, name: &str) -> Option<&'a Item> {
    match entry {
        ListEntry::Item(item) if item.bare_item.as_string()?.as_str().eq_ignore_ascii_case(name) => Some(item),
        _ => None,
    }
}
