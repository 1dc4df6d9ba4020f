use ratelimit_actix::{FakeClock, OnError, RedisStore, Rule, conformance, rule};

use crate::{
    every_store::{self, PINNED_KEY, PINNED_VALUES, admitted, behind, five, instance, patient, pinned, resumes},
    harness::{
        process::{Folder, Server, free_port, wait_until},
        redis::{Cluster, Redis},
        relay::Relay,
    },
    support::{
        app::{get, times},
        sockets::eventually,
    },
};

#[actix_web::test]
async fn it_conforms() {
    let (cluster, clock) = (Cluster::start(), FakeClock::new());
    let store = RedisStore::from_url(&cluster.url()).unwrap().with_clock(clock.clone());
    conformance::run(&store, &clock).await;
    for seed in 0..10 {
        conformance::agrees_with_memory_one_counter_at_a_time(&store, &clock, seed, 300).await;
    }
}

#[actix_web::test]
async fn instances_share_one_limit_and_counters_spread_over_the_nodes() {
    let cluster = Cluster::start();
    every_store::shares_one_limit(&cluster.url()).await;
    let limiter = patient(&cluster.url());
    for id in 0..300 {
        admitted(&limiter, &id.to_string(), 1).await;
    }
    assert!(cluster.0.iter().all(|node| node.run::<usize>("DBSIZE") > 60));
}

#[actix_web::test]
async fn two_rules_in_different_slots_are_both_enforced() {
    let cluster = Cluster::start();
    let rules = [
        rule!(name = "slot-a", key = "<query.a>", max = 2, window = "1h"),
        rule!(name = "slot-b", key = "<query.b>", max = 3, window = "1h"),
    ];
    let client = behind(&patient(&cluster.url()), rules).await;
    assert_eq!(client.statuses(times(4, || get("/?a=1&b=1"))).await, [200, 200, 429, 429]);
    assert_eq!(client.statuses(times(2, || get("/?a=2&b=1"))).await, [200, 429]);
}

#[actix_web::test]
async fn a_counter_is_followed_while_and_after_its_slot_moves() {
    let cluster = Cluster::start();
    let (limiter, rule) = (patient(&cluster.url()), pinned());
    let remaining = async || limiter.check(&rule, PINNED_VALUES).max(10).await.unwrap().remaining();
    assert_eq!(remaining().await, Some(9));

    let holder = cluster.0.iter().position(|node| node.run::<usize>("DBSIZE") == 1).unwrap();
    let (source, target) = (&cluster.0[holder], &cluster.0[(holder + 1) % 3]);
    let slot: u16 = source.run(&format!("CLUSTER KEYSLOT {PINNED_KEY}"));
    let [source_id, target_id] = [source, target].map(|node| node.run::<String>("CLUSTER MYID"));
    target.run::<()>(&format!("CLUSTER SETSLOT {slot} IMPORTING {source_id}"));
    source.run::<()>(&format!("CLUSTER SETSLOT {slot} MIGRATING {target_id}"));
    assert_eq!(remaining().await, Some(8));
    source.run::<()>(&format!("MIGRATE 127.0.0.1 {} {PINNED_KEY} 0 5000", target.port));
    assert_eq!(remaining().await, Some(7));
    for node in [target, source] {
        node.run::<()>(&format!("CLUSTER SETSLOT {slot} NODE {target_id}"));
    }
    assert_eq!([remaining().await, remaining().await], [Some(6), Some(5)]);
}

#[actix_web::test]
async fn a_node_that_is_down_fails_the_health_check_until_it_returns() {
    let mut cluster = Cluster::start();
    let limiter = instance(&cluster.url()).build().unwrap();
    resumes(&limiter).await;
    *cluster.0[1].process() = None;
    assert!(limiter.health().await.is_err());
    let rule = five(OnError::Local);
    for id in 0..30 {
        assert!(limiter.check(&rule, id).await.is_ok());
    }
    cluster.0[1].start_empty();
    cluster.wait_until_whole();
    resumes(&limiter).await;
}

#[actix_web::test]
async fn a_batch_that_a_frozen_node_holds_up_is_undone_on_the_others() {
    let mut cluster = Cluster::start();
    let limiter = instance(&cluster.url()).build().unwrap();
    resumes(&limiter).await;
    let rules = (0..24).map(|index| {
        Rule::builder(format!("spread-{index}")).max(5).window("1h").on_error(OnError::Closed).build().unwrap()
    });
    let client = behind(&limiter, rules).await;
    cluster.0[1].process().as_ref().unwrap().signal_all("-STOP");
    cluster.0[0].run::<()>("FLUSHALL");
    cluster.0[0].run::<()>("CONFIG RESETSTAT");
    assert_eq!(client.send(get("/")).await.status, 503);
    assert!(cluster.0[0].info_has("INFO commandstats", "cmdstat_psetex"));
    eventually("the refunds", async || cluster.0[0].run::<usize>("DBSIZE") == 0).await;
}

#[actix_web::test]
async fn a_sharded_endpoint_behind_a_plain_url_works_whether_or_not_it_lists_its_slots() {
    let lone = Redis::with_config(Folder::new(), &format!("cluster-enabled yes\ncluster-port {}", free_port()));
    lone.run::<()>("CLUSTER ADDSLOTSRANGE 0 16383");
    wait_until("the cluster", || lone.info_has("CLUSTER INFO", "cluster_state:ok"));
    lone.run::<()>("ACL SETUSER default -cluster");
    let (cluster, plain) = (Cluster::start(), Redis::start());
    let [listless, unsharded] = [&lone, &plain].map(|server| server.url().replace("redis:", "redis+cluster:"));
    for url in [lone.url(), listless, unsharded, cluster.0[0].url()] {
        lone.run::<()>("FLUSHALL");
        every_store::shares_one_limit(&url).await;
    }
}

#[actix_web::test]
async fn a_seed_that_has_left_the_cluster_is_passed_over() {
    let cluster = Cluster::start();
    let left = Redis::with_config(Folder::new(), &format!("cluster-enabled yes\ncluster-port {}", free_port()));
    // The seed that has left is the nearer, and answers first.
    let url =
        format!("redis+cluster://127.0.0.1:{},127.0.0.1:{}", left.port, Relay::distant(cluster.0[0].port, 10).port);
    for start in 0..5 {
        assert_eq!(admitted(&patient(&url), &start.to_string(), 7).await, 5);
    }
}

#[actix_web::test]
async fn slots_real_costs_waiting_and_calendars_hold() {
    let (cluster, clock) = (Cluster::start(), FakeClock::new());
    let (store, clock) = (RedisStore::from_url(&cluster.url()).unwrap().with_clock(clock.clone()), clock);
    crate::support::costs::hold(every_store::on_clock(store, &clock), &clock).await;
}

#[actix_web::test]
async fn controls_reach_every_instance() {
    let cluster = Cluster::start();
    crate::fleet::reach_every_instance(&cluster.url()).await;
}
