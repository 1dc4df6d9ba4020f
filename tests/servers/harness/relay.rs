//! A TCP relay that can lose a reply.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

#[derive(Clone)]
pub(crate) struct Relay {
    pub port: u16,
    marker: Arc<Mutex<Option<&'static str>>>,
}

impl Relay {
    pub(crate) async fn to(server_port: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let relay = Self { port: listener.local_addr().unwrap().port(), marker: Arc::default() };
        let accepting = relay.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(
                    accepting.clone().pass(client, TcpStream::connect(("127.0.0.1", server_port)).await.unwrap()),
                );
            }
        });
        relay
    }

    /// The next request that holds `marker` reaches the server, and its connection is then cut.
    pub(crate) fn lose_the_reply_to(&self, marker: &'static str) {
        *self.marker.lock().unwrap() = Some(marker);
    }

    async fn pass(self, mut client: TcpStream, mut server: TcpStream) -> std::io::Result<()> {
        let (mut request, mut reply) = (vec![0; 1 << 16], vec![0; 1 << 16]);
        loop {
            tokio::select! {
                read = client.read(&mut request) => {
                    let request = &request[..read?];
                    server.write_all(request).await?;
                    let is_marked = self.marker.lock().unwrap().take_if(|marker| String::from_utf8_lossy(request).contains(*marker)).is_some();
                    if is_marked || request.is_empty() {
                        tokio::time::sleep(Duration::from_millis(200)).await;
                        return Ok(());
                    }
                }
                read = server.read(&mut reply) => match read? {
                    0 => return Ok(()),
                    length => client.write_all(&reply[..length]).await?,
                },
            }
        }
    }
}
