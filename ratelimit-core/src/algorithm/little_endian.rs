//! Unsigned integers of any width up to eight bytes, as Lua's `struct` library packs them.

/// Appends each value in its width.
#[inline]
pub(crate) fn put<const N: usize>(bytes: &mut Vec<u8>, fields: [(u64, usize); N]) {
    for (value, width) in fields {
        bytes.extend_from_slice(&value.to_le_bytes()[..width]);
    }
}

/// Reads values of these widths. The caller has checked the length.
#[inline]
pub(crate) fn take<const N: usize>(mut bytes: &[u8], widths: [usize; N]) -> [u64; N] {
    widths.map(|width| {
        let (field, mut word) = (bytes.split_off(..width).unwrap_or_default(), [0; 8]);
        word[..field.len()].copy_from_slice(field);
        u64::from_le_bytes(word)
    })
}
