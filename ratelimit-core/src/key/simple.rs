//! A key that is one short ASCII value, as most e-mail addresses and API keys are. It is folded a
//! word at a time on its way into the hasher, and needs no buffer.

use super::Kind;
use crate::{
    algorithm::little_endian,
    grammar::{Folding, Placeholder, Source},
};

const EACH_BYTE: u64 = u64::MAX / 0xff;

/// Writes the bytes that a [`Key`](super::Key) would hold, as little-endian words padded with zeros.
/// If the text needs more folding than ASCII letter case, this is `None` and the words are of no use.
#[inline(always)]
pub(crate) fn write_simple_text(placeholder: &Placeholder, text: &[u8], mut write: impl FnMut(u64)) -> Option<()> {
    let length = u8::try_from(text.len()).ok()?;
    let is_simple = matches!(placeholder.source, Source::Body(_) | Source::Argument(_) | Source::Header(_))
        && placeholder.folding != Folding::Parameter
        && text.first()?.is_ascii_graphic()
        && text.last()?.is_ascii_graphic();
    if !is_simple {
        return None;
    }
    let case_bits = if placeholder.folding == Folding::Text { 0x20 * EACH_BYTE } else { 0 };
    let (words, rest) = text.as_chunks();
    let last = match text.last_chunk() {
        Some(last) => u64::from_le_bytes(*last).unbounded_shr(64 - 8 * rest.len() as u32),
        None => little_endian::word(rest),
    };
    let mut seen = last;
    for word in words.iter().copied().map(u64::from_le_bytes) {
        seen |= word;
        write(lower_case(word, case_bits));
    }
    write(lower_case(last, case_bits) | u64::from(u16::from_le_bytes([length, Kind::Text as u8])) << (8 * rest.len()));
    if rest.len() == 7 {
        write(Kind::Text as u64);
    }
    (seen & (0x80 * EACH_BYTE) == 0).then_some(())
}

/// Sets `case_bits` in the capitals among eight ASCII bytes. A byte's top bit shows each comparison.
#[inline(always)]
fn lower_case(word: u64, case_bits: u64) -> u64 {
    let at_least = |byte: u8| word.wrapping_add(u64::from(0x80 - byte) * EACH_BYTE);
    word | (at_least(b'A') & !at_least(b'Z' + 1)) >> 2 & case_bits
}
