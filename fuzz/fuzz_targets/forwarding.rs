//! Nothing that a client sends changes the address that a proxy appends.
#![no_main]

use std::sync::LazyLock;

use actix_web::{http::header::HeaderValue, test::TestRequest};
use ratelimit_actix::Limiter;

/// Each header, what a proxy appends to it, and a limiter that reads it.
static SETUPS: LazyLock<[(&str, &str, Limiter); 2]> = LazyLock::new(|| {
    [("x-forwarded-for", ", 203.0.113.7"), ("forwarded", ", for=203.0.113.7;proto=https")].map(|(header, appended)| {
        (header, appended, Limiter::builder().trusted_proxies(["private"]).client_ip_header(header).build().unwrap())
    })
});

libfuzzer_sys::fuzz_target!(|sent: &[u8]| {
    for (header, appended, limiter) in &*SETUPS {
        let client = |line: &[u8]| {
            let request = TestRequest::default().peer_addr(([10, 0, 0, 1], 1).into());
            let request = request.insert_header((*header, HeaderValue::from_bytes(line).ok()?));
            Some(limiter.client_ip(&request.to_http_request()).expect("the peer stands in"))
        };
        if client(sent).is_some() {
            assert_eq!(client(&[sent, appended.as_bytes()].concat()), Some([203, 0, 113, 7].into()));
        }
    }
});
