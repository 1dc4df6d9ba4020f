//! `redis-server`, or the program that `REDIS_SERVER` names, such as `valkey-server`.

use redis::{FromRedisValue, RedisResult};

use super::process::{Folder, Process, Server, free_port, wait_until};

pub(crate) struct Redis {
    process: Option<Process>,
    pub port: u16,
    config: String,
    pub folder: Folder,
}

impl Redis {
    pub(crate) fn start() -> Self {
        Self::with_config(Folder::new(), "")
    }

    pub(crate) fn with_config(folder: Folder, config: &str) -> Self {
        let mut redis = Self { process: None, port: free_port(), config: config.to_owned(), folder };
        redis.start_empty();
        redis
    }

    /// Runs a command whose words are separated by spaces.
    pub(crate) fn run<T: FromRedisValue>(&self, command: &str) -> T {
        self.try_run(command).unwrap_or_else(|error| panic!("{command}: {error}"))
    }

    pub(crate) fn try_run<T: FromRedisValue>(&self, command: &str) -> RedisResult<T> {
        redis::Cmd::new().arg(command.split(' ').collect::<Vec<_>>()).query(&mut self.connect()?)
    }

    pub(crate) fn connect(&self) -> RedisResult<redis::Connection> {
        redis::Client::open(self.url())?.get_connection()
    }

    pub(crate) fn info_has(&self, command: &str, text: &str) -> bool {
        self.run::<String>(command).contains(text)
    }
}

impl Server for Redis {
    fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    fn process(&mut self) -> &mut Option<Process> {
        &mut self.process
    }

    fn start_empty(&mut self) {
        let is_sentinel = self.config.starts_with("sentinel");
        let storage = if is_sentinel { "" } else { "save \"\"\nrepl-diskless-sync-delay 0\n" };
        let config =
            self.folder.write("redis.conf", &format!("bind 127.0.0.1\nport {}\n{storage}{}", self.port, self.config));
        let mut command =
            self.folder.command(std::env::var("REDIS_SERVER").unwrap_or_else(|_| "redis-server".to_owned()));
        command.arg(config).args(is_sentinel.then_some("--sentinel"));
        self.process = Some(Process::spawn(&mut command, &self.folder.path("log"), "-KILL"));
        wait_until("Redis", || {
            self.try_run::<()>("PING").map_or_else(|error| error.code() == Some("NOAUTH"), |()| true)
        });
    }
}

/// Three primaries, with a third of the slots each.
pub(crate) struct Cluster(pub [Redis; 3]);

impl Cluster {
    pub(crate) fn start() -> Self {
        let bus_ports = [(); 3].map(|()| free_port());
        let nodes = bus_ports
            .map(|port| Redis::with_config(Folder::new(), &format!("cluster-enabled yes\ncluster-port {port}")));
        for (index, (node, slots)) in nodes.iter().zip(["0 5460", "5461 10922", "10923 16383"]).enumerate() {
            node.run::<()>(&format!("CLUSTER ADDSLOTSRANGE {slots}"));
            node.run::<()>(&format!("CLUSTER SET-CONFIG-EPOCH {}", index + 1));
        }
        for (from, to) in [(1, 0), (2, 0), (2, 1)] {
            nodes[from].run::<()>(&format!("CLUSTER MEET 127.0.0.1 {} {}", nodes[to].port, bus_ports[to]));
        }
        let cluster = Self(nodes);
        cluster.wait_until_whole();
        cluster
    }

    pub(crate) fn wait_until_whole(&self) {
        wait_until("the cluster", || self.0.iter().all(|node| node.info_has("CLUSTER INFO", "cluster_state:ok")));
    }

    /// Nothing listens at the first seed.
    pub(crate) fn url(&self) -> String {
        format!("redis+cluster://127.0.0.1:{},127.0.0.1:{}", free_port(), self.0[0].port)
    }
}
