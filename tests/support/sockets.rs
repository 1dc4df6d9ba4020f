//! Real servers on loopback, and a minimal client that opens a connection for each request.

use std::{net::SocketAddr, time::Duration};

use actix_web::{App, HttpServer, dev::ServerHandle, web::ServiceConfig};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use super::app::Reply;

pub(crate) struct Instance {
    pub address: SocketAddr,
    handle: ServerHandle,
}

impl Instance {
    pub(crate) fn start(workers: usize, configure: impl Fn(&mut ServiceConfig) + Clone + Send + 'static) -> Self {
        let server = HttpServer::new(move || App::new().configure(&configure));
        let server = server.workers(workers).disable_signals().h1_allow_half_closed(false).bind("127.0.0.1:0").unwrap();
        let (address, server) = (server.addrs()[0], server.run());
        let handle = server.handle();
        actix_web::rt::spawn(server);
        Self { address, handle }
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        drop(self.handle.stop(false));
    }
}

/// Sends a request, such as `"POST /login"`, without waiting for the response.
pub(crate) async fn open(address: SocketAddr, request: &str, headers: &[&str], json: &str) -> TcpStream {
    let headers: String = headers.iter().map(|header| format!("{header}\r\n")).collect();
    let head =
        format!("{request} HTTP/1.1\r\nhost: test\r\nconnection: close\r\ncontent-type: application/json\r\n{headers}");
    let mut stream = TcpStream::connect(address).await.unwrap();
    stream.write_all(format!("{head}content-length: {}\r\n\r\n{json}", json.len()).as_bytes()).await.unwrap();
    stream
}

pub(crate) async fn send(address: SocketAddr, request: &str, headers: &[&str], json: &str) -> Reply {
    let mut response = String::new();
    open(address, request, headers, json).await.read_to_string(&mut response).await.unwrap();
    let (head, body) = response.split_once("\r\n\r\n").unwrap();
    let headers = head
        .lines()
        .filter_map(|line| line.split_once(": "))
        .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
    Reply { status: head[9..12].parse().unwrap(), headers: headers.collect(), body: body.to_owned() }
}

/// Waits in real time for what another thread or process does, and returns how long it took.
pub(crate) async fn eventually(what: &str, mut is_done: impl AsyncFnMut() -> bool) -> Duration {
    let started = std::time::Instant::now();
    while !is_done().await {
        assert!(started.elapsed() < Duration::from_secs(60), "timed out waiting for {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    started.elapsed()
}
