//! A dependency that misbehaves as each call's path tells it to, and counts its own work.

use std::{
    collections::HashMap,
    io,
    net::SocketAddr,
    sync::{Arc, Mutex},
    time::{Duration, SystemTime},
};

use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    time::sleep,
};

const STREAM_HEAD: &[u8] = b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n";

#[derive(Default)]
pub struct Record {
    /// Each running call's act, and when it began.
    running: HashMap<u64, (String, SystemTime)>,
    /// The most calls that ran at once, each with its id, its act and when it began.
    pub peak: Vec<String>,
    /// How often each call has run.
    pub runs: HashMap<u64, u8>,
}

pub struct Upstream {
    pub address: SocketAddr,
    pub record: Arc<Mutex<Record>>,
}

struct Work<'a>(&'a Mutex<Record>, u64);

impl<'a> Work<'a> {
    fn start(record: &'a Mutex<Record>, id: u64, act: &str) -> Self {
        let mut counts = record.lock().unwrap();
        counts.running.insert(id, (act.into(), SystemTime::now()));
        if counts.running.len() > counts.peak.len() {
            let calls = counts.running.iter().map(|(id, (act, since))| {
                format!("{id} {act} since {}", humantime::format_rfc3339_millis(*since))
            });
            counts.peak = calls.collect();
        }
        *counts.runs.entry(id).or_default() += 1;
        Self(record, id)
    }
}

impl Drop for Work<'_> {
    fn drop(&mut self) {
        self.0.lock().unwrap().running.remove(&self.1);
    }
}

impl Upstream {
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let this = Self { address: listener.local_addr().unwrap(), record: Arc::default() };
        let record = this.record.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(serve(BufReader::new(stream), record.clone()));
            }
        });
        this
    }
}

/// Reads calls to `/ACT/MILLISECONDS/ID`. The work does not notice a close until it writes, and
/// never heeds a cancellation.
async fn serve(mut stream: BufReader<TcpStream>, record: Arc<Mutex<Record>>) -> io::Result<()> {
    stream.get_ref().set_nodelay(true)?;
    loop {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            if stream.read_line(&mut head).await? == 0 {
                return Ok(());
            }
        }
        let length = head.split_once("content-length: ").unwrap().1.lines().next().unwrap();
        let mut body = vec![0; length.parse().unwrap()];
        stream.read_exact(&mut body).await?;
        if String::from_utf8(body).unwrap().contains("notifications/cancelled") {
            stream.write_all(b"HTTP/1.1 202 Accepted\r\ncontent-length: 0\r\n\r\n").await?;
            continue;
        }
        let path: Vec<_> = head.split(' ').nth(1).unwrap().split('/').collect();
        let (act, time) = (path[1], Duration::from_millis(path[2].parse().unwrap()));
        let work = Work::start(&record, path[3].parse().unwrap(), act);
        if act == "late-stream" {
            stream.write_all(STREAM_HEAD).await?;
        }
        sleep(time).await;
        if act.starts_with("stream") {
            stream.write_all(STREAM_HEAD).await?;
            for _ in 0..5 {
                stream.write_all(b"4\r\ntick\r\n").await?;
                sleep(Duration::from_millis(4)).await;
            }
        }
        drop(work);
        if act == "tool" {
            // The gate learns a length from the answers, so this is the margin for a late timer here.
            sleep(time).await;
        }
        let rest = match act {
            "tool" => concat!(
                "HTTP/1.1 200 OK\r\ncontent-length: 40\r\n\r\n",
                r#"{"jsonrpc":"2.0","id":1,"result":"done"}"#
            ),
            "answer" | "long" => "HTTP/1.1 200 OK\r\ncontent-length: 4\r\n\r\ndone",
            "stream" | "late-stream" => "4\r\ndone\r\n0\r\n\r\n",
            "fail" => "HTTP/1.1 500 Oops\r\ncontent-length: 0\r\n\r\n",
            "quota" => "HTTP/1.1 429 Slow\r\nretry-after-ms: 50\r\ncontent-length: 0\r\n\r\n",
            "garble" => "this is not HTTP\r\n\r\n",
            "reset" | "stream-reset" => return stream.get_ref().set_zero_linger(),
            "stall" | "stream-stall" => "",
            other => panic!("no such act: {other}"),
        };
        stream.write_all(rest.as_bytes()).await?;
    }
}
