//! Gives the spellings that an application treats as one value one counter.

use std::fmt::{self, Write as _};

use icu_casemap::CaseMapper;
use icu_normalizer::ComposingNormalizerBorrowed;
use uuid::Uuid;

use super::Bytes;
use crate::grammar::Folding;

/// Longer values are only trimmed, which bounds the work that one request can cause.
const MAX_FOLDED_BYTES: usize = 1024;

/// Appends the folded text, or nothing if it is only white space. Returns whether no more than
/// white space and ASCII letter case was folded away.
#[inline]
pub(super) fn append(bytes: &mut Bytes, text: &str, folding: Folding) -> bool {
    let (trimmed, start) = (trim(text), bytes.len());
    if folding == Folding::Exact && !trimmed.is_empty() {
        bytes.extend_from_slice(text.as_bytes());
    } else if folding == Folding::Parameter && append_identifier(bytes, trimmed) {
        return bytes[start..].eq_ignore_ascii_case(trimmed.as_bytes());
    } else if trimmed.len() > MAX_FOLDED_BYTES {
        bytes.extend_from_slice(trimmed.as_bytes());
    } else if trimmed.is_ascii() {
        bytes.extend_from_slice(trimmed.as_bytes());
        bytes[start..].make_ascii_lowercase();
    } else {
        append_unicode(bytes, trimmed, folding);
        return bytes[start..].eq_ignore_ascii_case(trimmed.as_bytes());
    }
    true
}

#[inline]
fn trim(text: &str) -> &str {
    match text.as_bytes() {
        [first, .., last] if first.is_ascii_graphic() && last.is_ascii_graphic() => text,
        _ => text.trim(),
    }
}

fn append_unicode(bytes: &mut Bytes, text: &str, folding: Folding) {
    let nfkc = ComposingNormalizerBorrowed::new_nfkc();
    let normal = nfkc.normalize(text);
    let folded = CaseMapper::new().fold_string(&normal);
    // Case folding can undo the normal form, and the normal form can end in a space.
    let folded = nfkc.normalize(&folded);
    let folded = folded.trim();
    if !(folding == Folding::Parameter && append_identifier(bytes, folded)) {
        bytes.extend_from_slice(folded.as_bytes());
    }
}

/// Appends an integer or a UUID as `Display` would print it. Leading zeros are dropped at any
/// length, since the handler's parser accepts any number of them.
fn append_identifier(bytes: &mut Bytes, text: &str) -> bool {
    let digits = text.strip_prefix(['+', '-']).unwrap_or(text);
    if !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit()) {
        let significant = digits.trim_start_matches('0');
        if significant.is_empty() {
            bytes.push(b'0');
        } else if text.starts_with('-') {
            bytes.push(b'-');
        }
        bytes.extend_from_slice(significant.as_bytes());
        return true;
    }
    let Ok(uuid) = Uuid::try_parse(text) else { return false };
    bytes.extend_from_slice(uuid.hyphenated().encode_lower(&mut Uuid::encode_buffer()).as_bytes());
    true
}

/// Prints a value without allocating, unless it is long.
pub(super) fn with_text<R>(value: &dyn fmt::Display, read: impl FnOnce(&str) -> R) -> R {
    struct Text(Bytes);
    impl fmt::Write for Text {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            self.0.extend_from_slice(text.as_bytes());
            Ok(())
        }
    }
    let mut text = Text(Bytes::new());
    // A value that fails to print is a missing one.
    let printed = write!(text, "{value}").ok().and_then(|()| str::from_utf8(&text.0).ok());
    read(printed.unwrap_or_default())
}
