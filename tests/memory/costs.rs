//! Slots, real costs, periods, computed keys and large amounts.

use std::time::SystemTime;

use actix_web::{HttpRequest, get, web};
use fastrand::Rng;
use jiff::{Timestamp, tz::TimeZone};
use ratelimit_actix::{Algorithm, HeaderStyle, Limiter, Meter, Reason, Rule, rate_limit, rule};

use crate::{
    guarded, serve_all,
    support::{
        app::{get, seconds, times},
        costs,
        logs::Logs,
    },
};

#[actix_web::test]
async fn slots_real_costs_waiting_and_calendars_hold_in_memory() {
    let (limiter, clock) = Limiter::for_tests();
    costs::hold(limiter, &clock).await;
}

#[actix_web::test]
async fn slots_equal_the_permits_that_are_alive_however_much_time_passes() {
    let rule = rule!(name = "model-slots", key = "global", concurrent = 5);
    for seed in 0..100 {
        let (mut rng, (limiter, clock), mut held) = (Rng::with_seed(seed), Limiter::for_tests(), Vec::new());
        for _ in 0..100 {
            clock.advance(seconds([0, 1, 12, 1_000_000][rng.usize(..4)]));
            held.retain(|_| rng.u8(..5) > 0);
            let (cost, used) = (rng.u64(1..3), held.iter().map(|(cost, _)| cost).sum::<u64>());
            let permit = limiter.check(&rule, ()).cost(cost).await;
            assert_eq!(permit.is_ok(), used + cost <= 5, "seed {seed}");
            held.extend(permit.map(|permit| (cost, permit)));
        }
    }
}

#[actix_web::test]
async fn a_period_admits_max_for_each_name_that_the_calendar_or_the_customer_gives_it() {
    let zones = ["UTC", "Europe/Berlin", "Australia/Lord_Howe", "America/Havana"];
    let kinds = [("calendar day", "%F"), ("calendar week", "%G %V"), ("calendar month", "%Y %m"), ("resets_at", "")];
    for seed in 0..64 {
        let (mut rng, (limiter, clock)) = (Rng::with_seed(seed), Limiter::for_tests());
        let (zone, (window, format)) = (zones[seed as usize % 4], kinds[seed as usize / 4 % 4]);
        let end = |date: SystemTime| (Timestamp::try_from(date).unwrap().as_second() / 400_000 + 1) * 400_000;
        let name = |date: SystemTime| match format {
            "" => end(date).to_string(),
            _ => TimeZone::get(zone).unwrap().to_datetime(date.try_into().unwrap()).strftime(format).to_string(),
        };
        let rule = Rule::builder(format!("model {window} {zone}")).key("global").max(2);
        let rule = if format.is_empty() { rule.resets_at(clock.date()) } else { rule.window(window).timezone(zone) };
        let (rule, mut admitted) = (rule.build().unwrap(), Vec::new());
        for _ in 0..400 {
            let (now, resets_at) = (clock.date(), Timestamp::from_second(end(clock.date())).unwrap());
            let wait = limiter
                .check(&rule, ())
                .resets_at(SystemTime::try_from(resets_at).unwrap())
                .await
                .err()
                .and_then(|it| it.retry_after());
            assert_eq!(wait.is_none(), admitted.iter().filter(|it| **it == name(now)).count() < 2, "seed {seed}");
            match wait {
                Some(wait) => assert!(name(now + wait) != name(now) && name(now + wait - seconds(1)) == name(now)),
                None => admitted.push(name(now)),
            }
            let wait = wait.unwrap_or(seconds(1));
            clock.advance([seconds(0), seconds(rng.u64(..200_000)), wait, wait - seconds(1)][rng.usize(..4)]);
        }
    }
}

#[actix_web::test]
async fn a_period_end_that_drifts_or_is_past_lifts_no_limit() {
    let (logs, (limiter, clock)) = (Logs::start(), Limiter::for_tests());
    let rule = rule!(name = "drifting", key = "<id>", max = 2, resets_at = clock.date());
    let mut admitted = [0; 2];
    for _ in 0..10 {
        clock.advance(seconds(100));
        admitted[0] += usize::from(limiter.check(&rule, 1).resets_at(clock.date() + seconds(5000)).await.is_ok());
        admitted[1] += usize::from(limiter.check(&rule, 2).await.is_ok());
    }
    assert_eq!((admitted, logs.lines_with("in the past").len()), ([2, 2], 1));
    assert_eq!(limiter.check(&rule, 2).await.unwrap_err().retry_after(), Some(seconds(60)));
}

#[get("/{cost}")]
#[rate_limit(name = "meter-tokens", key = "global", max = 1000, window = "1m", cost = 10)]
async fn sets_costs(
    cost: web::Path<i64>,
    meter: Meter,
    kept: web::Data<std::sync::Mutex<Option<Meter>>>,
) -> &'static str {
    meter.set_cost("meter-tokenz", 1);
    meter.set_cost("meter-tokens", *cost);
    *kept.lock().unwrap() = Some(meter);
    "ok"
}

#[actix_web::test]
async fn a_meter_works_after_the_body_and_logs_its_mistakes_once() {
    let (logs, kept) = (Logs::start(), web::Data::new(std::sync::Mutex::new(None::<Meter>)));
    let (client, limiter, _) = crate::serve(|app| _ = app.app_data(kept.clone()).service(sets_costs)).await;
    assert_eq!(client.statuses(["/-1", "/-2", "/100"].map(get)).await, [200; 3]);
    assert_eq!(limiter.peek("meter-tokens", ()).await.unwrap().used, 120);
    kept.lock().unwrap().take().unwrap().set_cost("meter-tokens", 1200);
    assert_eq!(limiter.peek("meter-tokens", ()).await.unwrap().used, 1220);
    assert_eq!(client.send(get("/1")).await.retry_after(), Some(60));
    assert_eq!([logs.lines_with("meter-tokenz").len(), logs.lines_with("the estimate stays").len()], [1, 1]);
}

#[get("/{id}")]
#[rate_limit(name = "computed", key = id.strip_prefix("user-"), max = 1, window = "1m")]
async fn computed(id: web::Path<String>) -> &'static str {
    "ok"
}

#[rate_limit(key = (request.peer_addr().map(|peer| peer.ip()), request.path().len()), max = 1, window = "1m")]
mod computed_controller {
    #[actix_web::get("/{any}")]
    pub async fn any(request: actix_web::HttpRequest) -> &'static str {
        "ok"
    }
}

#[actix_web::test]
async fn a_computed_key_is_folded_and_the_address_stands_in_for_none() {
    let (client, limiter, _) = serve_all!(computed);
    assert_eq!(
        client.statuses(["/user-a", "/user-A", "/user-b", "/x", "/y"].map(get)).await,
        [200, 429, 200, 200, 429]
    );
    assert_eq!(limiter.peek("computed", "a").await.unwrap().used, 1);
    let (client, ..) = serve_all!(computed_controller::any);
    assert_eq!(client.statuses(["/a", "/b", "/ab"].map(get)).await, [200, 429, 200]);

    let borrowing =
        rule!(name = "borrowing", key = |req| req.headers().get("x-key")?.to_str().ok(), max = 1, window = "1m");
    let owning =
        Rule::builder("owning").key_from(|req: &HttpRequest| req.query_string().to_owned()).max(1).window("1m");
    let (client, limiter, _) = guarded(Limiter::builder(), [borrowing.clone(), owning.build().unwrap()]).await;
    let requests = [("a", "/?1"), ("a", "/?2"), ("b", "/?1"), ("b", "/?2")]
        .map(|(key, uri)| get(uri).insert_header(("x-key", key)));
    assert_eq!(client.statuses(requests).await, [200, 429, 429, 200]);
    assert_eq!(limiter.check(&borrowing, ()).await.unwrap_err().reason(), Reason::Misconfigured);
}

#[actix_web::test]
async fn peek_takes_the_plan_and_serialises_as_plain_numbers() {
    let (logs, (limiter, _)) = (Logs::start(), Limiter::for_tests());
    let rule = rule!(name = "bytes", key = "<id>", max = |_| 0, window = "1h");
    limiter.check(&rule, 1).max(10_000_000_000_u64).cost(6_000_000_000_u64).await.unwrap();
    assert_eq!(
        serde_json::to_string(&limiter.peek("bytes", 1).max(10_000_000_000_u64).await.unwrap()).unwrap(),
        r#"{"used":6000000000,"limit":10000000000,"remaining":4000000000,"reset":3600,"blocked":false}"#
    );
    assert_eq!(limiter.check(&rule, 2).max(u64::MAX).await.unwrap().remaining(), Some(99_999_999_999_999));
    assert_eq!(logs.lines_with("10^14 stands in").len(), 1);
}

#[actix_web::test]
async fn amounts_that_a_rule_gets_at_start_up_never_wrap_either() {
    let (logs, (limiter, _)) = (Logs::start(), Limiter::for_tests());
    let rule = |max: i64, cost: i64| rule!(name = "configured", key = "<id>", max = max, cost = cost, window = "1h");
    for (max, cost) in [(0, 0), (-1, 1), (5, -1), (5, 6), (i64::MAX, i64::MAX)] {
        assert_eq!(limiter.check(&rule(max, cost), 1).await.unwrap_err().reason(), Reason::NeverFits, "{max} {cost}");
    }
    let bucket = Rule::builder("unread-burst").max(5).window("1h").algorithm(Algorithm::Bucket).burst_from(|_: &u8| 9);
    let refusal = limiter.check(&bucket.key("<id>").build().unwrap(), 1).cost(-1).await.unwrap_err();
    assert_eq!(refusal.reason(), Reason::NeverFits, "a negative cost refuses before a later option is read");
    assert_eq!(limiter.check(&rule(i64::MAX, 2), 1).await.unwrap().remaining(), Some(99_999_999_999_998));
    assert_eq!(logs.lines_with("10^14 stands in").len(), 1);
}

#[actix_web::test]
async fn the_ietf_style_names_the_unit_of_slots_and_the_window_of_a_calendar() {
    let slots = rule!(name = "ietf-slots", concurrent = 3, headers = true);
    let daily = rule!(name = "ietf-daily", max = 100_000_000_000_000_u64, window = "calendar day");
    let (client, ..) = guarded(Limiter::builder().headers(HeaderStyle::Ietf), [slots, daily]).await;
    assert_eq!(client.statuses(times(4, || get("/"))).await, [200; 4]);
    assert_eq!(
        client.send(get("/")).await.header("ratelimit-policy"),
        Some(r#""ietf-slots";q=3;qu="concurrent-requests", "ietf-daily";q=100000000000000;w=86400"#)
    );
}

#[test]
fn the_builder_finds_the_same_mistakes_as_the_compiler() {
    let rule = || Rule::builder("mistaken");
    for (builder, fix) in [
        (rule().concurrent(3).window("1m"), "takes no `window`"),
        (rule().concurrent(0), "from 1 to 10^14"),
        (rule().max(1).window("1d").timezone("UTC"), "needs a calendar window"),
        (rule().max(1).window("calendar day").timezone("Mars/Olympus"), "unknown `timezone`"),
        (rule().max(1).window("1m").wait("25h"), "up to \"1d\""),
    ] {
        let error = builder.build().unwrap_err().to_string();
        assert!(error.contains(fix), "{error}");
    }
}
