//! tonic as client and as server, with the proxy between them.

use std::net::SocketAddr;

use bytes::{Buf, BufMut, Bytes};
use futures_util::{Stream, StreamExt, stream};
use http_body_util::BodyExt;
use tokio::sync::mpsc;
use tonic::{
    Code, Request, Response, Status, Streaming,
    codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder},
    transport::Channel,
};

use super::peer::holds;
use crate::harness::{Dependency, Tidegate, soon};

/// Messages that are their own bytes.
struct Raw;

impl Codec for Raw {
    type Encode = Bytes;
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Raw {
    type Item = Bytes;
    type Error = Status;

    fn encode(&mut self, message: Bytes, to: &mut EncodeBuf<'_>) -> Result<(), Status> {
        to.put(message);
        Ok(())
    }
}

impl Decoder for Raw {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, from: &mut DecodeBuf<'_>) -> Result<Option<Bytes>, Status> {
        Ok(Some(from.copy_to_bytes(from.remaining())))
    }
}

/// Echoes each message until one says `fail`. At `/Echo/Missing` it fails at once.
async fn server() -> Dependency {
    Dependency::with(|request, _| async move {
        let is_missing = request.uri().path() == "/Echo/Missing";
        let echo = tower::service_fn(move |request: Request<Streaming<Bytes>>| async move {
            if is_missing {
                return Err(Status::not_found("no such thing: 100% gone"));
            }
            Ok(Response::new(request.into_inner().map(|message| match message? {
                message if message == "fail" => {
                    let mut status = Status::data_loss("as asked");
                    status.metadata_mut().insert("x-why", "custom".parse().unwrap());
                    Err(status)
                }
                message => Ok(message),
            })))
        });
        let response = tonic::server::Grpc::new(Raw).streaming(echo, request).await;
        response.map(|body| body.map_err(std::io::Error::other).boxed_unsync())
    })
    .await
}

async fn call(
    address: SocketAddr,
    path: &'static str,
    messages: impl Stream<Item = Bytes> + Send + 'static,
) -> Result<Streaming<Bytes>, Status> {
    let channel = Channel::from_shared(format!("http://{address}")).unwrap().connect().await;
    let mut client = tonic::client::Grpc::new(channel.unwrap());
    client.ready().await.unwrap();
    let sent = client.streaming(Request::new(messages), path.parse().unwrap(), Raw);
    soon("a gRPC response", sent).await.map(Response::into_inner)
}

/// Every message and the status of a call, in words.
async fn transcript(address: SocketAddr, path: &'static str, messages: &[&'static str]) -> String {
    let describe = |status: Status| {
        format!("{:?} {:?} {:?}", status.code(), status.message(), status.metadata().get("x-why"))
    };
    let messages: Vec<_> = messages.iter().copied().map(Bytes::from).collect();
    match call(address, path, stream::iter(messages)).await {
        Err(status) => format!("at once: {}", describe(status)),
        Ok(answers) => {
            let words =
                answers.map(|it| it.map_or_else(describe, |message| format!("{message:?}")));
            soon("the trailers", words.collect::<Vec<_>>()).await.join(", ")
        }
    }
}

#[tokio::test]
async fn calls_end_as_they_do_without_the_proxy() {
    let server = server().await;
    let (proxy, address) = Tidegate::proxy(&server.url(), "--limit 1").await;
    for (path, messages, expected) in [
        ("/Echo/Each", &["a", "b"][..], r#"b"a", b"b""#),
        ("/Echo/Missing", &["a"], r#"at once: NotFound "no such thing: 100% gone" None"#),
        ("/Echo/Each", &["a", "fail"], r#"b"a", DataLoss "as asked" Some("custom")"#),
    ] {
        assert_eq!(transcript(server.address, path, messages).await, expected);
        assert_eq!(transcript(address, path, messages).await, expected);
    }
    assert_eq!(holds(&proxy, 0, 0).await["abandoned"], 0);
}

#[tokio::test]
async fn a_two_way_stream_holds_its_permit_until_the_trailers() {
    let server = server().await;
    let flags = "--limit 1 --policy shed --stall-timeout 50ms";
    let (proxy, address) = Tidegate::proxy(&server.url(), flags).await;
    let (say, mut said) = mpsc::unbounded_channel();
    let messages = stream::poll_fn(move |cx| said.poll_recv(cx));
    let mut answers = call(address, "/Echo/Each", messages).await.unwrap();
    for word in ["one", "two"] {
        // A lull in a conversation is no stall.
        tokio::time::sleep(std::time::Duration::from_millis(150)).await;
        say.send(word.into()).unwrap();
        assert_eq!(soon("an echo", answers.message()).await.unwrap().unwrap(), word);
    }
    let refused = call(address, "/Echo/Each", stream::empty()).await.unwrap_err();
    assert_eq!(refused.code(), Code::ResourceExhausted);
    assert!(refused.metadata().contains_key("grpc-retry-pushback-ms"));
    drop(say);
    assert_eq!(soon("the trailers", answers.message()).await.unwrap(), None);
    holds(&proxy, 0, 0).await;
}

#[tokio::test]
async fn an_upstream_that_breaks_off_is_unavailable() {
    let upstream = super::peer::Listener::bind().await;
    let (_proxy, address) = Tidegate::proxy(&upstream.url(), "--limit 1").await;
    let failed = tokio::spawn(call(address, "/Echo/Each", stream::empty()));
    let connection = upstream.accept().await;
    // The listener goes too: a call that had not been sent yet tries a second connection.
    drop((upstream, connection));
    assert_eq!(failed.await.unwrap().unwrap_err().code(), Code::Unavailable);
}
