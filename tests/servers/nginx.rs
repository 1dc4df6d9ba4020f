//! nginx in front of three instances that share Redis, with real clients.

use std::{net::TcpStream, process::Command, sync::mpsc, time::Instant};

use actix_web::{App, HttpServer, dev::ServerHandle, get, post, rt::System, web};
use ratelimit_actix::{RateLimit, rate_limit, rule};

use crate::{
    every_store::instance,
    harness::{
        process::{Folder, Process, Server, free_port, output, wait_until},
        redis::Redis,
    },
};

#[get("/hourly")]
#[rate_limit(key = "<ip>", max = 5, window = "1h", on_error = "closed")]
async fn hourly() -> &'static str {
    "ok"
}

#[get("/brief")]
#[rate_limit(key = "<ip>", max = 1, window = "2s", on_error = "closed")]
async fn brief() -> &'static str {
    "ok"
}

#[post("/upload")]
#[rate_limit(key = "<ip>", max = 1, window = "1h", on_error = "closed")]
async fn upload(body: web::Bytes) -> String {
    body.len().to_string()
}

/// Starts an instance on its own runtime, and returns its line for nginx's `upstream`.
fn start_instance(store_url: &str, socket: Option<String>) -> (ServerHandle, String) {
    let limiter = instance(store_url)
        .trusted_proxies(["127.0.0.1", "unix"])
        .store_timeout(std::time::Duration::from_secs(20))
        .build()
        .unwrap();
    let (started, start) = mpsc::channel();
    let app = move || {
        let guard =
            RateLimit::new([rule!(name = "guarded-upload", key = "<ip>", max = 1, window = "1h", on_error = "closed")]);
        let guarded = web::resource("/guarded").wrap(guard).to(async |body: web::Bytes| body.len().to_string());
        App::new()
            .app_data(limiter.clone())
            .app_data(web::PayloadConfig::new(20 << 20))
            .service((hourly, brief, upload, guarded))
    };
    std::thread::spawn(move || {
        System::new().block_on(async move {
            let server = HttpServer::new(app).workers(1).disable_signals();
            let server =
                if let Some(socket) = &socket { server.bind_uds(socket) } else { server.bind("127.0.0.1:0") }.unwrap();
            let address = socket.map_or_else(|| server.addrs()[0].to_string(), |socket| format!("unix:{socket}"));
            let server = server.run();
            started.send((server.handle(), format!("server {address};"))).unwrap();
            server.await
        })
    });
    start.recv().unwrap()
}

struct Deployment {
    _nginx: Process,
    instances: [ServerHandle; 3],
    port: u16,
    redis: Redis,
}

impl Deployment {
    fn start(over_unix_sockets: bool) -> Self {
        let (redis, port) = (Redis::with_config(Folder::new(), ""), free_port());
        let folder = &redis.folder;
        folder.make_certificates();
        let instances =
            ["a", "b", "c"].map(|name| start_instance(&redis.url(), over_unix_sockets.then(|| folder.path(name))));
        let servers = instances.each_ref().map(|(_, line)| line.as_str()).join("\n");
        let config = include_str!("nginx.conf").replace("@SERVERS@", &servers).replace("@PORT@", &port.to_string());
        let mut command = folder.command("nginx");
        command.args(["-e", "stderr", "-p", &folder.path(""), "-c", &folder.write("nginx.conf", &config)]);
        let nginx = Process::spawn(&mut command, &folder.path("nginx.log"), "-KILL");
        wait_until("nginx", || TcpStream::connect(("127.0.0.1", port)).is_ok());
        Self { _nginx: nginx, instances: instances.map(|(handle, _)| handle), port, redis }
    }

    fn url(&self, path: &str) -> String {
        format!("https://127.0.0.1:{}{path}", self.port)
    }

    /// The body, then a line with the HTTP version and the status, as the client at 127.0.0.`host`.
    fn curl(&self, host: u8, path: &str, arguments: &[&str]) -> String {
        let mut command = self.redis.folder.command("curl");
        command.args(["-sS", "--noproxy", "*", "--cacert", "ca.pem", "-w", "\n%{http_version} %{http_code}"]);
        output(command.args(["--interface", &format!("127.0.0.{host}"), &self.url(path)]).args(arguments))
    }
}

impl Drop for Deployment {
    fn drop(&mut self) {
        self.instances.iter().for_each(|instance| drop(instance.stop(false)));
    }
}

const PROTOCOLS: [(&str, &str); 2] = [("--http1.1", "1.1"), ("--http2", "2")];

#[test]
fn each_client_gets_one_limit_over_all_instances_whatever_it_forges() {
    for over_unix_sockets in [false, true] {
        let deployment = Deployment::start(over_unix_sockets);
        for (host, (flag, version)) in (2..).zip(PROTOCOLS) {
            for attempt in 0..9 {
                let forged = ["x-forwarded-for: ", "x-real-ip: ", "forwarded: for=", "cf-connecting-ip: "]
                    .map(|header| format!("-H{header}9.9.9.{attempt}"));
                let arguments: Vec<&str> =
                    forged.iter().map(String::as_str).chain([flag, "-Hx-forwarded-for: 127.0.0.1"]).collect();
                let reply = deployment.curl(host, "/hourly", &arguments);
                assert!(
                    reply.ends_with(&format!("\n{version} {}", if attempt < 5 { 200 } else { 429 })),
                    "attempt {attempt}: {reply}"
                );
            }
        }
    }
}

#[test]
fn curl_and_urllib3_wait_as_told_and_then_succeed() {
    let deployment = Deployment::start(false);
    let started = Instant::now();
    deployment.curl(2, "/brief", &[]);
    // One retry each, so a `Retry-After` that is too short fails.
    assert!(deployment.curl(2, "/brief", &["--retry", "1"]).ends_with(" 200"));
    assert!(started.elapsed().as_secs() >= 2);

    let script = "import sys, urllib3
pool = urllib3.PoolManager(ca_certs='ca.pem', retries=urllib3.Retry(total=1))
replies = [pool.request('GET', sys.argv[1]) for _ in range(2)]
print([(reply.status, [attempt.status for attempt in reply.retries.history]) for reply in replies])";
    let has_urllib3 = |python: &&str| {
        Command::new(python).args(["-c", "import urllib3"]).output().is_ok_and(|output| output.status.success())
    };
    let python = ["python3", "/usr/bin/python3"].into_iter().find(has_urllib3).expect("`tests/run` installs urllib3");
    assert_eq!(
        output(deployment.redis.folder.command(python).args(["-c", script, &deployment.url("/brief")])),
        "[(200, []), (200, [429])]"
    );
}

#[test]
fn an_upload_over_its_limit_gets_a_readable_429() {
    for over_unix_sockets in [false, true] {
        let deployment = Deployment::start(over_unix_sockets);
        deployment.redis.folder.write("upload", &"x".repeat(10 << 20));
        for path in ["/upload", "/guarded"] {
            assert!(deployment.curl(2, path, &["--data-binary", "@upload"]).starts_with("10485760\n"));
            for (location, (flag, version)) in ["", "/streamed", "/closing"]
                .into_iter()
                .flat_map(|location| PROTOCOLS.map(|protocol| (location, protocol)))
            {
                for _ in 0..3 {
                    let reply = deployment.curl(2, &format!("{location}{path}"), &[flag, "--data-binary", "@upload"]);
                    assert!(
                        reply.contains("Too Many Requests") && reply.ends_with(&format!("\n{version} 429")),
                        "{location}{path} {flag}: {reply}"
                    );
                }
            }
        }
    }
}
