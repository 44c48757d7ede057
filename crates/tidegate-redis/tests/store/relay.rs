//! A TCP relay between one replica and the store, which can fail in the ways that networks do.
//! The binary's tests use this file too.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{OwnedReadHalf, OwnedWriteHalf},
    },
};

use super::server::Server;

#[derive(Default)]
pub struct Faults {
    /// Nothing passes either way.
    pub cut: AtomicBool,
    /// The next reply of the script is dropped, and this is cleared.
    pub lose_reply: AtomicBool,
    pub lose_notifications: AtomicBool,
}

pub struct Relay {
    pub url: String,
    pub faults: Arc<Faults>,
}

impl Relay {
    pub async fn to(server: &Server) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("redis://{}", listener.local_addr().unwrap());
        let (port, faults) = (server.port, Arc::new(Faults::default()));
        let shared = faults.clone();
        tokio::spawn(async move {
            while let Ok((near, _)) = listener.accept().await {
                let Ok(far) = TcpStream::connect(("127.0.0.1", port)).await else { continue };
                let (near, far) = (near.into_split(), far.into_split());
                tokio::spawn(pass(near.0, far.1, shared.clone()));
                tokio::spawn(pass(far.0, near.1, shared.clone()));
            }
        });
        Self { url, faults }
    }
}

async fn pass(mut from: OwnedReadHalf, mut to: OwnedWriteHalf, faults: Arc<Faults>) {
    let (mut buffer, mut broken) = (vec![0; 1 << 16], false);
    while let Ok(length @ 1..) = from.read(&mut buffer).await {
        let mut text = String::from_utf8_lossy(&buffer[..length]).into_owned();
        // A stream that has lost bytes never resumes.
        broken |= faults.cut.load(SeqCst)
            || (text.starts_with('$') && faults.lose_reply.swap(false, SeqCst));
        if faults.lose_notifications.load(SeqCst) {
            text = text.replace("\r\nmessage\r\n", "\r\nignored\r\n");
        }
        if !broken && to.write_all(text.as_bytes()).await.is_err() {
            return;
        }
    }
}
