//! A TCP relay on loopback, which can stand for a tunnel or, by editing what it carries, for another kind of broker.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{AbortHandle, JoinSet};

use crate::block_on;

/// Bytes to find in a message, and as many to put in their place.
pub type Edit = (Vec<u8>, Vec<u8>);

pub struct Relay {
    pub address: SocketAddr,
    task: AbortHandle,
}

impl Relay {
    /// Passes each connection, unchanged, to the next of `servers` in turn. Port 0 is any free port.
    pub fn tunnel(address: SocketAddr, servers: &[SocketAddr]) -> Self {
        Self::serve(block_on(TcpListener::bind(address)).unwrap(), servers, async |mut client, mut server| {
            copy_bidirectional(&mut client, &mut server).await.map(drop)
        })
    }

    /// A broker that edits its requests and replies, and names the relay as its address.
    pub fn kafka(broker: SocketAddr, in_requests: Vec<Edit>, mut in_replies: Vec<Edit>) -> Self {
        let listener = block_on(TcpListener::bind((broker.ip(), 0))).unwrap();
        let on_wire = |port: u16| [broker.ip().to_string().as_bytes(), &i32::from(port).to_be_bytes()].concat();
        in_replies.push((on_wire(broker.port()), on_wire(listener.local_addr().unwrap().port())));
        let (in_requests, in_replies) = (Arc::new(in_requests), Arc::new(in_replies));
        Self::serve(listener, &[broker], move |client, server| {
            let (in_requests, in_replies) = (in_requests.clone(), in_replies.clone());
            async move {
                let ((from_client, to_client), (from_server, to_server)) = (client.into_split(), server.into_split());
                tokio::select! {
                    ended = pass_messages(from_client, to_server, &in_requests) => ended,
                    ended = pass_messages(from_server, to_client, &in_replies) => ended,
                }
            }
        })
    }

    /// An HTTP server that begins an answer with `new` wherever the real one begins it with `old`.
    pub fn http(server: SocketAddr, old: &'static str, new: &'static str) -> Self {
        let listener = block_on(TcpListener::bind((server.ip(), 0))).unwrap();
        Self::serve(listener, &[server], move |client, server| async move {
            let ((mut from_client, mut to_client), (mut from_server, mut to_server)) =
                (client.into_split(), server.into_split());
            let pass_answers = async {
                let mut buffer = vec![0; 1 << 16];
                while let count @ 1.. = from_server.read(&mut buffer).await? {
                    match buffer[..count].strip_prefix(old.as_bytes()) {
                        Some(rest) => to_client.write_all(&[new.as_bytes(), rest].concat()).await?,
                        None => to_client.write_all(&buffer[..count]).await?,
                    }
                }
                Ok(())
            };
            tokio::select! {
                ended = tokio::io::copy(&mut from_client, &mut to_server) => ended.map(drop),
                ended = pass_answers => ended,
            }
        })
    }

    fn serve<F: Future<Output = io::Result<()>> + Send + 'static>(
        listener: TcpListener,
        servers: &[SocketAddr],
        carry: impl Fn(TcpStream, TcpStream) -> F + Send + 'static,
    ) -> Self {
        let (address, servers) = (listener.local_addr().unwrap(), servers.to_vec());
        let accept = async move {
            let mut connections = JoinSet::new();
            for server in servers.iter().cycle() {
                let (client, _) = listener.accept().await.unwrap();
                if let Ok(server) = TcpStream::connect(server).await {
                    client.set_nodelay(true).and(server.set_nodelay(true)).unwrap();
                    connections.spawn(carry(client, server));
                }
            }
        };
        Self { address, task: block_on(async { tokio::spawn(accept).abort_handle() }) }
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Each of Kafka's messages follows its length.
async fn pass_messages(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    edits: &[Edit],
) -> io::Result<()> {
    loop {
        let length = from.read_u32().await?;
        let mut message = vec![0; length as usize];
        from.read_exact(&mut message).await?;
        for (old, new) in edits {
            while let Some(start) = message.windows(old.len()).position(|window| window == old) {
                message[start..start + old.len()].copy_from_slice(new);
            }
        }
        to.write_all(&[&length.to_be_bytes()[..], &message].concat()).await?;
    }
}
