//! The keyed hash that stands for a key in memory. No client can craft a collision without its secret.

use std::hash::{BuildHasher, Hasher, RandomState};

use siphasher::sip::SipHasher13;

use crate::{algorithm::little_endian, grammar::Placeholder, key, store::Charge};

pub(crate) struct KeyHasher(u64, u64);

impl KeyHasher {
    pub(super) fn new() -> Self {
        let secret = RandomState::new();
        Self(secret.hash_one(0), secret.hash_one(1))
    }

    /// No key ends in a zero, so padding one with zeros never makes it another.
    #[inline(always)]
    pub(crate) fn hash(&self, key: &[u8]) -> u64 {
        match *key {
            [a, b, c, d, key::IPV4] => self.hash_ipv4(u32::from_le_bytes([a, b, c, d])),
            _ => self.hash_words(key),
        }
    }

    /// What [`hash`](Self::hash) gives for a key that is this text alone, if the text is simple.
    pub(crate) fn hash_text(&self, placeholder: &Placeholder, text: &[u8]) -> Option<u64> {
        let mut hasher = self.start();
        key::write_simple_text(
            placeholder,
            text,
            #[inline(always)]
            |word| hasher.write_u64(word),
        )?;
        Some(hasher.finish())
    }

    /// For a counter that a shared store knows by its digest.
    pub(super) fn hash_charge(&self, charge: &Charge) -> u64 {
        let mut hasher = self.start();
        hasher.write_u128(charge.digest);
        hasher.write(charge.prefix.as_bytes());
        hasher.finish()
    }

    /// Less than a word saves a round.
    #[inline(never)]
    fn hash_ipv4(&self, address: u32) -> u64 {
        let mut hasher = self.start();
        hasher.write_u32(address);
        hasher.finish()
    }

    fn hash_words(&self, key: &[u8]) -> u64 {
        let (mut hasher, (words, rest)) = (self.start(), key.as_chunks());
        words.iter().for_each(|word| hasher.write_u64(u64::from_le_bytes(*word)));
        if !rest.is_empty() {
            hasher.write_u64(little_endian::word(rest));
        }
        hasher.finish()
    }

    #[inline(always)]
    fn start(&self) -> SipHasher13 {
        SipHasher13::new_with_keys(self.0, self.1)
    }
}
