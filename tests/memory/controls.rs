//! Blocks, overrides, tracking and the hook, in memory.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use actix_web::get;
use futures_util::FutureExt;
use ratelimit_actix::{
    Algorithm, FakeClock, Identity, Limiter, MemoryStore, Override, Overrides, Reason, Rule, Ruling, rate_limit, rule,
};

use crate::support::{app::seconds, controls};

fn tracking() -> (Limiter, FakeClock) {
    Limiter::builder().track_refusals(true).build_for_tests()
}

#[actix_web::test]
async fn controls_reach_every_limiter_on_one_memory_store() {
    let store = MemoryStore::private(1000);
    controls::hold(&[(); 3].map(|()| Limiter::builder().store(store.clone()).track_refusals(true).build().unwrap()))
        .await;
}

#[actix_web::test]
async fn a_keys_override_replaces_its_plan_and_ends_on_time_and_a_rules_is_a_ceiling() {
    let (limiter, clock) = tracking();
    let rule = rule!(name = "steered", key = "<id>", max = 1, window = "1h", algorithm = "bucket", shadow = true);
    let left =
        async |id: u8| limiter.check(&rule, id).max(10).burst(20).cost(0).await.map(|it| it.remaining().unwrap());
    limiter.publish_overrides(&Overrides::new().set("steered", Override::new().burst(30))).await.unwrap();
    limiter.override_key("steered", 1, Override::new().burst(50), "10s").await.unwrap();
    limiter.block("steered", 2, "5s").await.unwrap();
    assert_eq!((left(1).await.unwrap(), left(3).await.unwrap()), (50, 20));
    assert_eq!(left(2).await.unwrap_err().retry_after(), Some(seconds(5)));
    clock.advance(seconds(10));
    limiter.publish_overrides(&Overrides::new().set("steered", Override::new().burst(15))).await.unwrap();
    assert_eq!(
        (left(1).await.unwrap(), left(2).await.unwrap(), limiter.key_controls("steered").unwrap().len()),
        (15, 15, 0)
    );
}

#[actix_web::test]
async fn a_new_window_keeps_the_counts_through_a_sweep_and_a_new_block_applies() {
    for algorithm in [Algorithm::Sliding, Algorithm::Log, Algorithm::Fixed, Algorithm::Bucket] {
        let (clock, name) = (FakeClock::new(), format!("widened-{algorithm}"));
        let store = MemoryStore::with_clock(100, clock.clone());
        let limiter = Limiter::builder().store(store.clone()).build().unwrap();
        let rule = Rule::builder(name.clone()).key("global").algorithm(algorithm).max(1).window("1m").build().unwrap();
        limiter.check(&rule, ()).await.unwrap();
        let wait = async |changes| {
            limiter.set_overrides(&Overrides::new().set(&name, changes)).unwrap();
            limiter.check(&rule, ()).await.unwrap_err().retry_after().unwrap()
        };
        assert_eq!(wait(Override::new().window("1h")).await, seconds(3600));
        clock.advance(seconds(600));
        store.sweep();
        assert_eq!(wait(Override::new().window("1h")).await, seconds(3000));
        assert_eq!(wait(Override::new().window("1h").block("2h")).await, seconds(7200));
        assert_eq!(wait(Override::new()).await, seconds(7200));
    }
}

#[actix_web::test]
async fn an_override_of_burst_replaces_a_fixed_size_and_raises_none_that_a_request_brings() {
    let (limiter, _) = Limiter::for_tests();
    let written = rule!(name = "burst-written", key = "<id>", max = 3, window = "1m", algorithm = "bucket", burst = 4);
    let unwritten = rule!(name = "burst-unwritten", key = "<id>", max = 3, window = "1m", algorithm = "bucket");
    let eight = Override::new().burst(8);
    limiter.set_overrides(&Overrides::new().set(written.name(), eight).set(unwritten.name(), eight)).unwrap();
    limiter.override_key(unwritten.name(), 2, Override::new().max(2), "1h").await.unwrap();
    for (rule, id, max, burst, size) in [
        (&written, 1, None, None, 8),
        (&written, 1, Some(1), None, 8),
        (&written, 1, None, Some(4), 4),
        (&written, 1, None, Some(9), 8),
        (&unwritten, 1, None, None, 8),
        (&unwritten, 1, Some(3), None, 3),
        (&unwritten, 1, Some(9), None, 8),
        (&unwritten, 2, Some(3), None, 8),
    ] {
        let (mut check, mut peek) = (limiter.check(rule, id).cost(0), limiter.peek(rule.name(), id));
        if let Some(max) = max {
            (check, peek) = (check.max(max), peek.max(max));
        }
        if let Some(burst) = burst {
            (check, peek) = (check.burst(burst), peek.burst(burst));
        }
        let sizes = (check.await.unwrap().remaining(), peek.await.unwrap().limit);
        assert_eq!(sizes, (Some(size), Some(size)), "{} {id} {max:?} {burst:?}", rule.name());
    }
}

#[actix_web::test]
async fn an_operators_block_tells_no_wait_beyond_its_span() {
    let ((limiter, clock), rule) =
        (Limiter::for_tests(), rule!(name = "hour-block", key = "<id>", max = 1, window = "1m"));
    clock.advance(Duration::from_micros(1));
    limiter.block(rule.name(), 1, "1h").await.unwrap();
    let wait = limiter.check(&rule, 1).await.unwrap_err().retry_after();
    assert_eq!(wait, Some(seconds(3600) - Duration::from_micros(1)));
}

#[actix_web::test]
async fn a_control_that_cannot_work_names_its_cause() {
    let ((limiter, _), rule) = (Limiter::for_tests(), rule!(name = "mistaken", key = "<id>", concurrent = 1));
    let change = async |changes| limiter.override_key(rule.name(), 1, changes, "1h").await.unwrap_err().to_string();
    for (message, cause) in [
        (change(Override::new()).await, "changes nothing"),
        (change(Override::new().enabled(true).max(1)).await, "cannot be `enabled`"),
        (change(Override::new().window("1h")).await, "no `window`"),
        (change(Override::new().burst(5)).await, "no `burst`"),
        (change(Override::new().block("soon")).await, "not a span"),
        (limiter.block("mistakn", 1, "1h").await.unwrap_err().to_string(), "did you mean"),
        (limiter.block("mistaken", 1, "60").await.unwrap_err().to_string(), "no unit"),
        (limiter.most_refused("mistaken", 1).await.unwrap_err().to_string(), "track_refusals"),
    ] {
        assert!(message.contains(cause), "{message}");
    }
    let overrides: Overrides = toml::from_str("[a]\nWindow = ' 1H 30m'\nblock = '1d'\nburst = 4").unwrap();
    assert_eq!(serde_json::to_string(&overrides).unwrap(), r#"{"a":{"burst":4,"window":"90m","block":"1d"}}"#);
}

#[actix_web::test]
async fn refusals_are_kept_for_an_hour_and_secrets_never() {
    let (limiter, clock) = tracking();
    let shown = rule!(name = "shown", key = "<client>:<ip>:<email>", max = 1, window = "1d", shadow = true);
    let secret = rule!(name = "secret", key = "<ip>:<header.x-key>", max = 1, window = "1d");
    for _ in 0..3 {
        drop(limiter.check(&shown, (Identity::user("u").in_tenant("t"), "2001:db8::1", "Ann")).await);
        drop(limiter.check(&secret, ("192.0.2.1", "hunter2")).await);
        clock.advance(seconds(60));
    }
    let top = async |rule| limiter.most_refused(rule, 5).await.unwrap().pop().map(|key| (key.text, key.refusals));
    assert_eq!(
        (top("shown").await, top("secret").await),
        (Some((Some("t, u, 2001:db8::/56, ann".into()), 2)), Some((None, 2)))
    );
    let minutes = limiter.activity().await.unwrap().remove("secret").unwrap().minutes;
    assert_eq!(
        minutes[56..].iter().map(|it| (it.admitted, it.refused)).collect::<Vec<_>>(),
        [(1, 0), (0, 1), (0, 1), (0, 0)]
    );
    limiter.block("secret", ("192.0.2.1", "hunter2"), "1d").await.unwrap();
    let blocked = limiter.key_controls("secret").unwrap().remove(0);
    assert_eq!((blocked.text, blocked.handle), (None, limiter.most_refused("secret", 1).await.unwrap()[0].handle));
    clock.advance(seconds(3540));
    assert_eq!(top("shown").await, None);
}

#[actix_web::test]
async fn the_top_offender_stands_out_of_a_flood_of_keys() {
    let ((limiter, _), rule) = (tracking(), rule!(name = "flooded", key = "<id>", max = 1, window = "1h"));
    for id in 0..100_000 {
        let id = if id % 500 == 0 { -1 } else { id };
        assert!(limiter.check(&rule, id).max(0).now_or_never().unwrap().is_err());
    }
    let keys = limiter.most_refused("flooded", 1000).await.unwrap();
    assert_eq!((keys[0].text.as_deref(), keys.len()), (Some("-1"), 50));
    assert!((150..=200).contains(&keys[0].refusals), "{:?}", keys[0]);
}

#[actix_web::test]
async fn the_hook_hears_of_each_rules_decision() {
    let heard = Arc::new(Mutex::new(Vec::new()));
    let log = heard.clone();
    let builder = Limiter::builder()
        .on_decision(move |it| log.lock().unwrap().push((it.rule(), it.ruling(), it.values(), it.retry_after())));
    let (limiter, _) = builder.build_for_tests();
    let real = rule!(name = "heard", key = "<email>", max = 1, window = "1m");
    let shadow = rule!(name = "overheard", key = "<token|exact>", max = 1, window = "1h", shadow = true);
    for email in ["Ann", "Bob", "ann"] {
        drop(limiter.check(&real, email).and(&shadow, "hunter2").await);
    }
    let ([ann, bob], over) = (["ann", "bob"].map(|it| Some(vec![it.to_owned()])), Reason::Exhausted);
    let overheard = ("overheard", Ruling::ShadowRefused(over), None, Some(seconds(3600)));
    let expected = [
        ("heard", Ruling::Admitted, ann.clone(), None),
        ("overheard", Ruling::Admitted, None, None),
        overheard.clone(),
        ("heard", Ruling::Admitted, bob, None),
        ("heard", Ruling::Refused(over), ann, Some(seconds(60))),
        overheard,
    ];
    assert_eq!(*heard.lock().unwrap(), expected);
}

#[rate_limit(name = "listed-all", key = "<ip>", max = 9, window = "calendar day", timezone = "Europe/Berlin")]
mod listed {
    use super::*;

    #[get("/a")]
    #[rate_limit(name = "listed-own", max = 5, window = "15m", count = "failures", block = "1h", cost = 2, wait = "2s")]
    pub(crate) async fn limited() -> &'static str {
        ""
    }

    #[get("/b")]
    #[rate_limit(skip)]
    pub(crate) async fn skipped() -> &'static str {
        ""
    }
}

#[test]
fn rules_list_their_options_and_their_handlers() {
    let rules = Limiter::for_tests().0.rules();
    let [all, own] = ["listed-all", "listed-own"].map(|name| rules.iter().find(|rule| rule.name == name).unwrap());
    assert_eq!([&all.handlers, &own.handlers], [&["memory::controls::listed::limited"]; 2]);
    assert_eq!(all.summary, "9 per calendar day (Europe/Berlin) for each <ip>");
    assert_eq!(
        own.summary,
        "5 per 15m for each <client>, of which a request takes 2, counting failures, waiting up to 2s, then blocked for 1h"
    );
    assert_eq!(
        (own.headers, own.on_error, own.block, all.timezone),
        ("never", "local", Some(seconds(3600)), Some("Europe/Berlin"))
    );
}
