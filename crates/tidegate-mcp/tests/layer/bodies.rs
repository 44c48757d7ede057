//! Compressed and spoilt answers, and uploads that do not end.

use std::{pin::Pin, time::Duration};

use async_compression::tokio::write::{BrotliEncoder, GzipEncoder, ZlibEncoder, ZstdEncoder};
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::*;

#[tokio::test(start_paused = true)]
async fn an_answer_is_seen_in_a_compressed_stream_that_stays_open() {
    for coding in ["gzip", "deflate", "br", "zstd"] {
        let (near, mut far) = tokio::io::duplex(4096);
        let mut encoder: Pin<Box<dyn AsyncWrite>> = match coding {
            "gzip" => Box::pin(GzipEncoder::new(near)),
            "deflate" => Box::pin(ZlibEncoder::new(near)),
            "br" => Box::pin(BrotliEncoder::new(near)),
            _ => Box::pin(ZstdEncoder::new(near)),
        };
        encoder.write_all(&event(&done(1))).await.unwrap();
        encoder.flush().await.unwrap();
        let mut compressed = Vec::with_capacity(4096);
        far.read_buf(&mut compressed).await.unwrap();

        let gate = Gate::new(1);
        let (client, mut arrivals) = connect(&gate);
        let response = client.post(&call(1));
        let stream =
            arrivals.recv().await.unwrap().begin(200, &[EVENTS, ("content-encoding", coding)]);
        stream.send(compressed.into()).unwrap();
        let mut response = response.await.unwrap();
        assert_eq!((response.headers().get("content-encoding"), gate.stats().in_flight), (None, 1));
        let data = response.frame().await.unwrap().unwrap().into_data().unwrap();
        assert_eq!((data, gate.stats().in_flight), (event(&done(1)), 0), "{coding}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_whole_answer_that_cannot_be_read_frees_its_slot_and_a_mere_acceptance_does_not() {
    for (status, held) in [(200, 0), (202, 1)] {
        let gate = Gate::new(1);
        let (client, mut arrivals) = connect(&gate);
        let (response, spoilt) = (client.post(&call(1)), format!("Warning: {}", done(1)));
        arrivals.recv().await.unwrap().begin(status, &[]).send(spoilt.clone().into()).unwrap();
        assert_eq!(text(response.await.unwrap()).await, spoilt);
        assert_eq!(gate.stats().in_flight, held);
    }
}

#[tokio::test(start_paused = true)]
async fn small_bodies_that_never_end_count_against_a_bound_until_their_callers_leave() {
    let gate = Gate::builder("t").limit(1).max_bytes(64 << 20).build().unwrap();
    let (client, mut arrivals) = connect(&gate);
    let unfinished = || {
        let start = Frame::data(Bytes::from_static(&[b' '; 48 << 10]));
        client.send(StreamBody::new(stream::iter([Ok(start)]).chain(stream::pending())))
    };
    let uploads: Vec<_> = (0..3000).map(|_| unfinished()).collect();
    tokio::time::sleep(Duration::from_secs(1)).await;
    let (refused, held): (Vec<_>, Vec<_>) = uploads.into_iter().partition(JoinHandle::is_finished);
    assert_eq!((held.len() * 48) >> 10, 128);
    for response in refused {
        assert_eq!(response.await.unwrap().status(), 503);
    }

    held.iter().for_each(JoinHandle::abort);
    let _response = client.post(&call(1));
    assert_eq!(arrivals.recv().await.unwrap().message, call(1));
}
