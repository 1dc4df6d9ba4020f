//! Mixed traffic on loopback against two instances, while their Redis is frozen and restarted.
//!
//! It runs for ten minutes, or for the minutes given, with a million distinct keys in each. Then one
//! client floods a distant store. The argument `flood` runs only that part.

#[allow(dead_code, reason = "shared with the tests, which use the rest")]
#[path = "../../tests/servers/harness"]
mod harness {
    pub(crate) mod postgres;
    pub(crate) mod process;
    pub(crate) mod redis;
    pub(crate) mod relay;
}

mod client;
mod flood;
mod service;
mod tally;

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    process::Command,
    time::{Duration, Instant},
};

use actix_web::rt::time::sleep;
use futures_util::future::{join, join_all};

use crate::{
    client::Connection,
    harness::{
        process::{Folder, Process, Server, free_port, wait_until},
        redis::Redis,
    },
    tally::Tally,
};

const INSTANCES: usize = 2;
const CONNECTIONS: usize = 64;
const KEYS_A_MINUTE: u64 = 1_000_000;
const VICTIMS: u8 = 10;

#[derive(Default)]
struct Traffic {
    keys: Cell<u64>,
    statuses: RefCell<BTreeMap<u16, u64>>,
    tally: RefCell<Tally>,
}

impl Traffic {
    /// Sends new keys at a steady pace, and every eighth request to a key that is under attack.
    async fn send(&self, port: u16, started: Instant, minutes: u64) {
        let mut connection = Connection::open(port).await;
        while self.keys.get() < minutes * KEYS_A_MINUTE {
            assert!(started.elapsed().as_secs() < minutes * 120, "this machine cannot keep the pace");
            if self.keys.get() as f64 > started.elapsed().as_secs_f64() / 60.0 * KEYS_A_MINUTE as f64 {
                sleep(Duration::from_millis(2)).await;
                continue;
            }
            let path = match ["closed", "local", "login", "leased"].get(fastrand::usize(..32)) {
                Some(&"leased") => "/leased/0".to_owned(),
                Some(route) => format!("/{route}/{}", fastrand::u8(..VICTIMS)),
                None => format!("/flood/{}", self.keys.replace(self.keys.get() + 1)),
            };
            let sent = Instant::now();
            let status = connection.get(&path).await.0;
            *self.statuses.borrow_mut().entry(status).or_default() += 1;
            self.tally.borrow_mut().record(path, status, sent);
        }
    }
}

/// The largest resident megabytes, open files and tasks among the instances.
async fn sample(ports: &[u16]) -> [u64; 3] {
    let mut largest = [0; 3];
    for &port in ports {
        let figures = Connection::open(port).await.get("/stats").await.1;
        for (largest, figure) in largest.iter_mut().zip(figures.split(' ')) {
            *largest = figure.parse::<u64>().unwrap().max(*largest);
        }
    }
    largest
}

/// Each minute, freezes Redis for 6 s and kills it for 6 s. Samples when all has settled.
async fn disturb(redis: &mut Redis, traffic: &Traffic, ports: [u16; INSTANCES], minutes: u64) -> Vec<[u64; 3]> {
    let (started, mut samples) = (Instant::now(), Vec::new());
    for minute in 0..minutes {
        let until = |second| sleep(Duration::from_secs(minute * 60 + second).saturating_sub(started.elapsed()));
        until(10).await;
        redis.process().as_ref().unwrap().signal_all("-STOP");
        until(16).await;
        redis.process().as_ref().unwrap().signal_all("-CONT");
        until(30).await;
        *redis.process() = None;
        until(36).await;
        redis.start_empty();
        until(55).await;
        let [megabytes, files, tasks] = sample(&ports).await;
        println!("minute {minute}: {} keys; {megabytes} MB, {files} open files, {tasks} tasks", traffic.keys.get());
        samples.push([megabytes, files, tasks]);
    }
    samples
}

fn start_instance(store_url: &str, logs: &Folder) -> (Process, u16) {
    let (mut command, port) = (Command::new(std::env::current_exe().unwrap()), free_port());
    let instance = Process::spawn(command.args([&port.to_string(), store_url]), &logs.path(&port.to_string()), "-KILL");
    wait_until("an instance", || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());
    (instance, port)
}

#[actix_web::main]
async fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let minutes: u64 = match &arguments[..] {
        [port, store_url] => return service::serve(port.parse().unwrap(), store_url).await,
        [part] if part == "flood" => return flood::run().await,
        [minutes] => minutes.parse().ok().filter(|minutes| (2..=120).contains(minutes)).expect("give 2 to 120 minutes"),
        _ => 10,
    };
    survive_outages(minutes).await;
    flood::run().await;
    println!("passed");
}

async fn survive_outages(minutes: u64) {
    let (mut redis, logs) = (Redis::start(), Folder::new());
    let instances = [(); INSTANCES].map(|()| start_instance(&redis.url(), &logs));
    let ports = instances.each_ref().map(|(_, port)| *port);

    let (traffic, started) = (Traffic::default(), Instant::now());
    let connections = join_all((0..CONNECTIONS).map(|index| traffic.send(ports[index % INSTANCES], started, minutes)));
    let (_, samples) = join(connections, disturb(&mut redis, &traffic, ports, minutes)).await;

    println!(
        "{} keys in {:.0?}; responses by status: {:?}",
        traffic.keys.get(),
        started.elapsed(),
        traffic.statuses.borrow()
    );
    assert!(traffic.statuses.borrow().keys().all(|status| [200, 401, 429, 503].contains(status)));
    traffic.tally.borrow().check(INSTANCES);
    // Tables reach their full size within the first two minutes.
    let ([megabytes, files, tasks], last) = (samples[1], samples[samples.len() - 1]);
    assert!(last[0] <= megabytes + megabytes / 10 + 2, "memory grew");
    assert!(last[1] <= files + 2 && last[2] <= tasks + 10, "connections or tasks leaked");
}
