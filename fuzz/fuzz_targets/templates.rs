//! A template that parses has a placeholder for every bracket, and a window is in range.
#![no_main]

use ratelimit_core::grammar::{Template, is_valid_window, parse_window};

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(template) = text.parse::<Template>() {
        assert_eq!(template.placeholders().len(), text.matches('<').count());
        assert_eq!(template.as_str().parse().as_ref(), Ok(&template));
    }
    assert!(parse_window("window", text).into_iter().all(is_valid_window));
});
