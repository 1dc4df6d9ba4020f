use std::time::Duration;

use actix_web::{App, HttpResponse, web};
use ratelimit_actix::{
    Algorithm, FakeClock, Limiter, MemoryStore, OnError, RedisStore, Store, conformance, rate_limit, rule,
    store::{Settlement, Terms},
};
use redis::Commands;

use crate::{
    every_store::{self, PINNED_KEY, admitted, behind, five, follows_on_error, instance, patient, patient_on, resumes},
    harness::{
        process::{Folder, Server},
        redis::Redis,
        relay::Relay,
    },
    support::{
        app::{get, post, start},
        logs::Logs,
    },
};

fn on_fake_clock(redis: &Redis) -> (RedisStore, FakeClock) {
    let clock = FakeClock::new();
    (RedisStore::from_url(&redis.url()).unwrap().with_clock(clock.clone()), clock)
}

#[actix_web::test]
async fn it_conforms_and_its_script_agrees_with_the_rust_algorithms() {
    let redis = Redis::start();
    let (store, clock) = on_fake_clock(&redis);
    every_store::conforms(&store, &clock, 120).await;
    // These calls share a run of the script, in which each finds what the one before it left.
    for seed in 0..40 {
        conformance::agrees_with_memory_in_bursts(&store, &clock, seed, 300).await;
    }
}

#[actix_web::test]
async fn instances_share_one_limit() {
    every_store::shares_one_limit(&Redis::start().url()).await;
}

#[actix_web::test]
async fn it_survives_being_down_at_start_frozen_killed_and_restarted_empty() {
    every_store::survives_outages(&mut Redis::start()).await;
}

#[test]
fn a_store_built_on_one_runtime_serves_others() {
    every_store::serves_any_runtime(&Redis::start().url());
}

#[actix_web::test]
async fn a_lost_reply_is_not_sent_again() {
    let redis = Redis::start();
    let relay = Relay::to(redis.port);
    every_store::charges_once_when_a_reply_is_lost(&format!("redis://127.0.0.1:{}", relay.port), &relay, "EVALSHA")
        .await;
}

#[actix_web::test]
async fn the_stored_format_is_pinned_and_corrupt_counters_start_afresh() {
    let redis = Redis::start();
    let write = |value: &[u8]| redis.connect().unwrap().set(PINNED_KEY, value).unwrap();
    every_store::keeps_format_1(
        &patient_on(on_fake_clock(&redis).0),
        || redis.run(&format!("GET {PINNED_KEY}")),
        write,
    )
    .await;
}

#[actix_web::test]
async fn no_damaged_byte_fails_the_script_or_lifts_the_limit_for_good() {
    let redis = Redis::start();
    let ((store, clock), mut connection) = (on_fake_clock(&redis), redis.connect().unwrap());
    for algorithm in [Algorithm::Sliding, Algorithm::Log, Algorithm::Fixed, Algorithm::Bucket] {
        let charge = conformance::fresh_charge(Terms::new(algorithm, 3, 60_000_000));
        let attempt = async || {
            clock.advance(Duration::from_millis(1));
            store.charge(std::slice::from_ref(&charge)).await.unwrap()[0].receipt
        };
        let receipts = [attempt().await.unwrap(), attempt().await.unwrap(), attempt().await.unwrap()];
        let sound: Vec<u8> = connection.get(charge.key()).unwrap();
        for (position, damage) in (0..sound.len()).flat_map(|position| [1, 0x80].map(|damage| (position, damage))) {
            let mut damaged = sound.clone();
            damaged[position] ^= damage;
            connection.set::<_, _, ()>(charge.key(), damaged).unwrap();
            store.settle(&charge, Settlement::Refund(receipts[position % 3])).await.unwrap();
            let mut admitted = 0;
            for _ in 0..10 {
                admitted += usize::from(attempt().await.is_some());
            }
            // The damage may cost the counts once more, when it comes to light after some hits.
            assert!(admitted <= 6, "{algorithm}, byte {position}");
        }
    }
}

#[actix_web::test]
async fn flushed_scripts_and_closed_idle_connections_cost_no_request() {
    let redis = Redis::start();
    let limiter = patient_on(RedisStore::from_client(redis::Client::open(redis.url()).unwrap()));
    for (disturbance, remaining) in [("PING", 4), ("SCRIPT FLUSH", 3), ("CLIENT KILL TYPE normal", 2)] {
        redis.run::<()>(disturbance);
        tokio::time::sleep(Duration::from_millis(50)).await;
        assert_eq!(
            limiter.check(&five(OnError::Closed), 1).await.unwrap().remaining(),
            Some(remaining),
            "{disturbance}"
        );
    }
}

#[actix_web::test]
async fn running_out_of_memory_is_an_outage() {
    let redis = Redis::start();
    let limiter = instance(&redis.url()).build().unwrap();
    resumes(&limiter).await;
    redis.run::<()>("CONFIG SET maxmemory 1");
    follows_on_error(&limiter).await;
    redis.run::<()>("CONFIG SET maxmemory 0");
    resumes(&limiter).await;
}

#[actix_web::test]
async fn a_layer_is_one_call_and_every_key_has_the_prefix_and_expires() {
    let redis = Redis::start();
    let limiter = instance(&redis.url()).key_prefix("shop").store_timeout(Duration::from_secs(20)).build().unwrap();
    let rules = ["sliding", "log", "fixed", "bucket"].map(|algorithm| {
        ratelimit_actix::Rule::builder(algorithm)
            .algorithm(algorithm.parse().unwrap())
            .max(2)
            .window("1h")
            .build()
            .unwrap()
    });
    let client = behind(&limiter, rules).await;
    client.send(get("/")).await;
    redis.run::<()>("CONFIG RESETSTAT");
    assert_eq!(client.send(get("/")).await.limits().unwrap()[..2], [2, 0]);
    assert!(redis.info_has("INFO commandstats", "cmdstat_evalsha:calls=1,"));
    let keys: Vec<String> = redis.run("KEYS *");
    assert_eq!(keys.len(), 4);
    assert!(
        keys.iter()
            .all(|key| key.starts_with("shop:v1:") && (1700..=3713).contains(&redis.run::<i64>(&format!("TTL {key}"))))
    );
}

#[actix_web::test]
async fn a_key_that_lost_its_expiry_frees_the_client_on_time_and_expires_again() {
    let redis = Redis::start();
    let (store, clock) = on_fake_clock(&redis);
    let (limiter, rule) = (patient_on(store), rule!(name = "persisted", key = "<id>", max = 1, window = "1m"));
    limiter.check(&rule, 1).await.unwrap();
    let [key]: [String; 1] = redis.run("KEYS *");
    redis.run::<()>(&format!("PERSIST {key}"));
    clock.advance(Duration::from_secs(60));
    limiter.check(&rule, 1).await.unwrap();
    assert!(redis.run::<i64>(&format!("TTL {key}")) > 0);
}

#[actix_web::test]
async fn passwords_acl_users_and_databases_come_from_the_url() {
    let acl = "user limiter on >p@ss/word ~ratelimit:* +evalsha +eval +time +mget +psetex +setrange +del +select +ping";
    let redis = Redis::with_config(Folder::new(), &format!("requirepass hunter2\n{acl}"));
    let url = |login: &str, database: u8| format!(" Redis://{login}@127.0.0.1:{}/{database}\n", redis.port);
    assert_eq!(admitted(&patient(&url(":hunter2", 3)), "acl", 3).await, 3);
    assert_eq!(admitted(&patient(&url("limiter:p%40ss%2Fword", 3)), "acl", 7).await, 2);
    assert_eq!(admitted(&patient(&url("default:hunter2", 4)), "acl", 7).await, 5);
}

#[actix_web::test]
async fn a_wrong_password_is_logged_once_and_never_shown() {
    let logs = Logs::start();
    let redis = Redis::with_config(Folder::new(), "requirepass right");
    let limiter = patient(&format!("redis://:hunter2@127.0.0.1:{}", redis.port));
    follows_on_error(&limiter).await;
    let errors = logs.lines_with("ERROR");
    assert!(errors.len() == 1 && errors[0].to_lowercase().contains("password"), "{errors:?}");
    assert_eq!(logs.any_lines_with("hunter2"), [""; 0]);
}

#[actix_web::test]
async fn outcomes_clearing_and_held_bodies_hold() {
    let redis = Redis::start();
    let (store, clock) = on_fake_clock(&redis);
    crate::support::outcomes::hold(every_store::on_clock(store, &clock), &clock).await;
}

#[actix_web::test]
async fn an_awaited_hit_lasts_as_long_as_its_instance() {
    every_store::keeps_an_awaited_hit_for_as_long_as_its_instance_lives(&Redis::start().url()).await;
}

#[actix_web::test]
async fn slots_real_costs_waiting_and_calendars_hold() {
    let redis = Redis::start();
    let (store, clock) = on_fake_clock(&redis);
    crate::support::costs::hold(every_store::on_clock(store, &clock), &clock).await;
}

#[actix_web::test]
async fn a_long_log_is_appended_to_and_decides_as_in_memory() {
    let (redis, clock, mut rng) = (Redis::start(), FakeClock::new(), fastrand::Rng::with_seed(1));
    let shared = every_store::on_clock(RedisStore::from_url(&redis.url()).unwrap().with_clock(clock.clone()), &clock);
    let memory = Limiter::builder().store(MemoryStore::with_clock(10, clock.clone())).build().unwrap();
    let log = rule!(name = "long-log", key = "all", max = 2000, window = "1s", algorithm = "log");
    let other = rule!(name = "beside-long-log", key = "all", max = 30, window = "1s");
    for step in 0..2500 {
        clock.advance(Duration::from_micros(if rng.u16(..400) == 0 { 300_000 } else { rng.u64(..4000) }));
        let most = if rng.u8(..10) == 0 { 4 } else { 1 };
        let calls: Vec<_> = (0..rng.u8(1..=most)).map(|_| (rng.u64(1..=5), rng.u8(..8) == 0)).collect();
        let (is_refunded, mut seen) = (rng.u8(..30) == 0, Vec::new());
        for limiter in [&shared, &memory] {
            let check = |&(cost, has_other): &(u64, bool)| {
                let check = limiter.check(&log, ()).cost(cost);
                if has_other { check.and(&other, ()) } else { check }
            };
            let decisions = futures_util::future::join_all(calls.iter().map(check)).await;
            let mut figures = Vec::new();
            for decision in decisions {
                figures.extend(decision.iter().flat_map(|it| it.standings()).map(|it| (it.remaining(), it.reset())));
                if let Some(permit) = decision.ok().filter(|_| is_refunded) {
                    permit.refund().await.unwrap();
                }
            }
            seen.push(figures);
        }
        assert_eq!(seen[0], seen[1], "step {step}");
    }
    let statistics: String = redis.run("INFO commandstats");
    let appends = statistics.split("cmdstat_setrange:calls=").nth(1).and_then(|rest| rest.split(',').next());
    assert!(appends.unwrap().parse::<u32>().unwrap() > 1000, "{statistics}");
    for key in redis.run::<Vec<String>>("KEYS ratelimit:v1:*") {
        ratelimit_actix::store::State::from_bytes(&redis.run::<Vec<u8>>(&format!("GET {key}")), clock.now()).unwrap();
    }
}

#[actix_web::test]
async fn the_login_recipe_takes_three_round_trips() {
    #[derive(serde::Deserialize)]
    struct Login {
        email: String,
        right: bool,
    }
    #[rate_limit(key = "<ip>", max = 30, window = "15m", count = "failures")]
    #[rate_limit(
        key = "<body.email>",
        max = 5,
        window = "15m",
        count = "failures",
        clear_on_success = true,
        block = "1h"
    )]
    async fn login(body: web::Json<Login>) -> HttpResponse {
        if body.right { HttpResponse::Ok() } else { HttpResponse::Unauthorized() }.finish()
    }
    let redis = Redis::start();
    let limiter = instance(&redis.url()).store_timeout(Duration::from_secs(20)).fleet_controls(false).build().unwrap();
    let client = start(App::new().app_data(limiter).route("/", web::to(login))).await;
    for (is_right, status) in [(false, 401), (true, 200), (false, 401)] {
        redis.run::<()>("CONFIG RESETSTAT");
        assert_eq!(client.send(post("/", serde_json::json!({"email": "ann", "right": is_right}))).await.status, status);
        assert!(redis.info_has("INFO commandstats", "cmdstat_evalsha:calls=3,"));
    }
}
