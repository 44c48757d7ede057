//! Callers and upstreams that a test drives byte by byte or frame by frame.

use std::{io, net::SocketAddr};

use bytes::Bytes;
use futures_util::stream::poll_fn;
use http::{Request, Response};
use http_body_util::{BodyExt, StreamBody};
use hyper::{
    body::{Frame, Incoming},
    client::conn::http2::{self, SendRequest},
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::mpsc,
};

use crate::harness::{self, Body, ConfigFile, Dependency, Reply, Tidegate, full, soon};

pub const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";
pub const OK_AND_CLOSE: &str =
    "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 2\r\n\r\nok";

/// One end of a connection.
pub struct Peer {
    pub stream: TcpStream,
    read: Vec<u8>,
}

impl Peer {
    fn new(stream: TcpStream) -> Self {
        stream.set_nodelay(true).unwrap();
        Self { stream, read: Vec::new() }
    }

    /// Connects and writes `text`.
    pub async fn call(address: SocketAddr, text: &str) -> Self {
        let mut this = Self::new(TcpStream::connect(address).await.unwrap());
        this.write(text).await;
        this
    }

    pub async fn get(address: SocketAddr, path: &str) -> Self {
        Self::new(harness::open(address, path).await)
    }

    /// Writes the head of a POST with a body of `length`.
    pub async fn post(address: SocketAddr, path: &str, length: usize) -> Self {
        let head =
            format!("POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n");
        Self::call(address, &head).await
    }

    pub async fn write(&mut self, bytes: impl AsRef<[u8]>) {
        soon("a write", self.stream.write_all(bytes.as_ref())).await.unwrap();
    }

    /// Reads up to and including `end`.
    pub async fn until(&mut self, end: &str) -> String {
        loop {
            if let Some(at) = std::str::from_utf8(&self.read).unwrap().find(end) {
                let rest = self.read.split_off(at + end.len());
                return String::from_utf8(std::mem::replace(&mut self.read, rest)).unwrap();
            }
            let more = soon(end, self.stream.read_buf(&mut self.read)).await;
            let read = || String::from_utf8_lossy(&self.read);
            assert!(matches!(more, Ok(1..)), "{more:?} before {end:?}, after {:?}", read());
        }
    }

    pub async fn head(&mut self) -> String {
        self.until("\r\n\r\n").await
    }

    pub async fn status(&mut self) -> u16 {
        self.head().await[9..12].parse().unwrap()
    }

    /// Reads until a close or a reset.
    pub async fn rest(&mut self) -> String {
        let _ = soon("a close", self.stream.read_to_end(&mut self.read)).await;
        String::from_utf8_lossy(&std::mem::take(&mut self.read)).into_owned()
    }

    /// Leaves with a reset in place of a FIN.
    pub fn reset(self) {
        self.stream.set_zero_linger().unwrap();
    }
}

/// An upstream that the test answers for.
pub struct Listener(pub TcpListener);

impl Listener {
    pub async fn bind() -> Self {
        Self(TcpListener::bind("127.0.0.1:0").await.unwrap())
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.0.local_addr().unwrap())
    }

    pub async fn accept(&self) -> Peer {
        Peer::new(soon("a connection", self.0.accept()).await.unwrap().0)
    }

    /// The next connection, once it has brought a request's head.
    pub async fn called(&self) -> Peer {
        let mut peer = self.accept().await;
        peer.head().await;
        peer
    }
}

/// A dependency that answers with the request's body, as it comes.
pub async fn echo() -> Dependency {
    Dependency::with(|request, call| async move {
        if request.uri().path() == "/hold" {
            call.hold().await;
        }
        Response::new(request.into_body().map_err(io::Error::other).boxed_unsync())
    })
    .await
}

/// Answers `/flood` without end, `/hold` once released, and the rest when their bodies have come.
pub async fn flooding() -> Dependency {
    Dependency::with(|request, call| async move {
        match request.uri().path().trim_start_matches("/free") {
            "/hold" => call.hold().await,
            "/flood" => {
                let (frames, body) = piped();
                let piece = pattern(1 << 16);
                tokio::spawn(async move {
                    while frames.send(Frame::data(piece.clone())).await.is_ok() {}
                    drop(call);
                });
                return Response::new(body);
            }
            _ => drop(request.into_body().collect().await),
        }
        Response::new(full("ok"))
    })
    .await
}

/// A body that is sent frame by frame.
pub fn piped() -> (mpsc::Sender<Frame<Bytes>>, Body) {
    let (frames, mut receiver) = mpsc::channel(1);
    let stream = poll_fn(move |cx| receiver.poll_recv(cx).map(|frame| frame.map(Ok)));
    (frames, StreamBody::new(stream).boxed_unsync())
}

/// Bytes in which a lost, repeated or swapped piece would show.
pub fn pattern(length: usize) -> Bytes {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(7).fill(&mut bytes);
    bytes.into()
}

/// A GET with these headers.
pub fn with(path: &str, headers: &[(&str, &str)]) -> Request<Bytes> {
    let request =
        headers.iter().fold(Request::get(path), |it, (name, value)| it.header(*name, *value));
    request.body(Bytes::new()).unwrap()
}

/// A proxy with this config file.
pub async fn configured(config: &str) -> (Tidegate, SocketAddr) {
    ConfigFile::new(config).proxy(&[]).await
}

/// Waits until the gate named `default` has this many calls running and waiting.
pub async fn holds(proxy: &Tidegate, in_flight: usize, queued: usize) -> serde_json::Value {
    proxy.until("default", |gate| gate["in_flight"] == in_flight && gate["queued"] == queued).await
}

/// One HTTP/2 connection.
#[derive(Clone)]
pub struct Http2(pub SendRequest<Body>);

impl Http2 {
    pub async fn connect(address: SocketAddr) -> Self {
        let stream = TokioIo::new(Peer::call(address, "").await.stream);
        let (sender, connection) = http2::Builder::new(TokioExecutor::new())
            .initial_stream_window_size(1 << 18)
            .handshake(stream)
            .await
            .unwrap();
        tokio::spawn(connection);
        Self(sender)
    }

    /// Sends the request now. Dropping the future resets its stream.
    pub fn send(
        &mut self,
        request: Request<Body>,
    ) -> impl Future<Output = Response<Incoming>> + use<> {
        let sent = self.0.send_request(request);
        async { soon("a response", sent).await.unwrap() }
    }

    pub fn post(
        &mut self,
        path: &str,
        body: Body,
    ) -> impl Future<Output = Response<Incoming>> + use<> {
        self.send(Request::post(format!("http://localhost{path}")).body(body).unwrap())
    }

    pub fn get(&mut self, path: &str) -> impl Future<Output = Response<Incoming>> + use<> {
        self.send(Request::get(format!("http://localhost{path}")).body(full("")).unwrap())
    }
}

pub async fn whole(response: impl Future<Output = Response<Incoming>>) -> Reply {
    let (head, body) = response.await.into_parts();
    let body = soon("a body", body.collect()).await.unwrap().to_bytes();
    Reply { status: head.status.as_u16(), headers: head.headers, body }
}
