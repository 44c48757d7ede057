//! A dependency that misbehaves as each call's path tells it to, and counts its own work.

use std::{
    collections::HashMap,
    io,
    net::SocketAddr,
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    time::sleep,
};

pub const BODY: &str = "0123456789abcdef";

#[derive(Default)]
pub struct Record {
    pub running: usize,
    pub peak: usize,
    /// How often each call has run.
    pub runs: HashMap<u64, u8>,
}

pub struct Upstream {
    pub address: SocketAddr,
    pub record: Arc<Mutex<Record>>,
}

struct Work<'a>(&'a Mutex<Record>);

impl<'a> Work<'a> {
    fn start(record: &'a Mutex<Record>, id: u64) -> Self {
        let mut counts = record.lock().unwrap();
        counts.running += 1;
        counts.peak = counts.peak.max(counts.running);
        *counts.runs.entry(id).or_default() += 1;
        Self(record)
    }
}

impl Drop for Work<'_> {
    fn drop(&mut self) {
        self.0.lock().unwrap().running -= 1;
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

/// Reads calls to `/ACT/MILLISECONDS/ID`. The work does not notice a close until it writes.
async fn serve(mut stream: BufReader<TcpStream>, record: Arc<Mutex<Record>>) -> io::Result<()> {
    stream.get_ref().set_nodelay(true)?;
    loop {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            if stream.read_line(&mut head).await? == 0 {
                return Ok(());
            }
        }
        stream.read_exact(&mut [0; BODY.len()]).await?;
        let path: Vec<_> = head.split(' ').nth(1).unwrap().split('/').collect();
        let (act, time) = (path[1], Duration::from_millis(path[2].parse().unwrap()));
        let work = Work::start(&record, path[3].parse().unwrap());
        sleep(time).await;
        if act.starts_with("stream") {
            stream.write_all(b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n").await?;
            for _ in 0..5 {
                stream.write_all(b"4\r\ntick\r\n").await?;
                sleep(Duration::from_millis(4)).await;
            }
        }
        drop(work);
        let rest = match act {
            "answer" => "HTTP/1.1 200 OK\r\ncontent-length: 4\r\n\r\ndone",
            "stream" => "4\r\ndone\r\n0\r\n\r\n",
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
