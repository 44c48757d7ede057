//! Processes in several languages under one limit, counted at the server that they all call.

use std::{
    collections::HashMap,
    fs,
    io::{Read, Write},
    net::{TcpListener, TcpStream},
    os::unix::net::UnixStream,
    path::Path,
    process::{Child, Command, Stdio},
    sync::{Arc, Mutex},
    thread,
    time::{Duration, Instant},
};

use crate::jar::{PACKAGE, java, library, run, tool};

/// The callers in `tests/programs` have the same limit, and as many threads each.
const LIMIT: usize = 4;
const CALLS_EACH: usize = 100;

struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[derive(Debug, Default)]
struct Counts {
    running: usize,
    peak: usize,
    by_language: HashMap<u8, usize>,
}

impl Counts {
    fn is_enough(&self, languages: usize) -> bool {
        let served = self.by_language.values().filter(|calls| **calls >= CALLS_EACH);
        served.count() == languages && self.peak >= LIMIT
    }
}

/// A call sends its language's letter. The answer is `+` until every language has made enough calls.
fn serve(mut call: TcpStream, counts: &Mutex<Counts>, languages: usize, give_up_at: Instant) {
    let mut language = [0];
    call.read_exact(&mut language).unwrap();
    let mut seen = counts.lock().unwrap();
    seen.running += 1;
    seen.peak = seen.peak.max(seen.running);
    drop(seen);
    // The work, during which a call too many would be seen.
    thread::sleep(Duration::from_millis(10));
    let mut seen = counts.lock().unwrap();
    seen.running -= 1;
    *seen.by_language.entry(language[0]).or_default() += 1;
    let is_over = seen.is_enough(languages) || Instant::now() > give_up_at;
    drop(seen);
    call.write_all(if is_over { b"." } else { b"+" }).unwrap();
}

/// Calls from this process, with the `store` settings, and from `others`, which are given the port.
fn hold_one_limit(store: &[(&str, &str)], others: impl FnOnce(&str) -> Vec<Command>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let others = others(&address.port().to_string());
    let (languages, counts) = (others.len() + 1, Arc::new(Mutex::new(Counts::default())));
    let (seen, give_up_at) = (counts.clone(), Instant::now() + Duration::from_secs(120));
    thread::spawn(move || {
        for call in listener.incoming() {
            let seen = seen.clone();
            thread::spawn(move || serve(call.unwrap(), &seen, languages, give_up_at));
        }
    });

    let others: Vec<_> = others.into_iter().map(|mut it| Process(it.spawn().unwrap())).collect();
    let settings = [("limit", "4"), ("max_wait", "2min")].iter().chain(store);
    let settings: Vec<_> = settings.map(|&(name, value)| (name.into(), value.into())).collect();
    let opened = tidegate_bindings::open("shared", &settings, None).unwrap();
    let call = || {
        let _permit = opened.gate.acquire_blocking().unwrap();
        let (mut server, mut answer) = (TcpStream::connect(address).unwrap(), [0]);
        server.write_all(b"r").and_then(|()| server.read_exact(&mut answer)).unwrap();
        answer
    };
    thread::scope(|scope| (0..LIMIT).for_each(|_| _ = scope.spawn(|| while call() == *b"+" {})));
    others.into_iter().for_each(|mut other| assert!(other.0.wait().unwrap().success()));

    let counts = counts.lock().unwrap();
    assert!(counts.peak == LIMIT && counts.is_enough(languages), "{counts:?}");
}

/// A Python that imports a copy of the package, since the package's own tests replace its module.
fn python_with_package_in(directory: &Path) -> Command {
    run(Command::new("cp")
        .arg("-R")
        .arg(format!("{PACKAGE}/../python/python/tidegate"))
        .arg(directory));
    fs::copy(library("tidegate_python"), directory.join("tidegate/_native.abi3.so"))
        .expect("cargo builds the Python module when given --workspace --all-features");
    let mut python = Command::new(tool("python/bin/python"));
    python.env("PYTHONPATH", directory);
    python
}

#[test]
#[ignore = "needs a JDK: run scripts/test"]
fn java_and_rust_hold_one_limit_on_a_host() {
    let directory = tempfile::tempdir().unwrap();
    let host = directory.path().join("host");
    hold_one_limit(&[("host_wide", "true"), ("host_dir", host.to_str().unwrap())], |port| {
        let mut java = java();
        java.args(["Caller", port]).env("TIDEGATE_HOST_DIR", &host);
        vec![java]
    });
}

#[test]
#[ignore = "needs a JDK, Python and Redis: run scripts/test"]
fn python_java_and_rust_hold_one_limit_in_redis() {
    let directory = tempfile::tempdir().unwrap();
    let socket = directory.path().join("redis");
    let mut redis = Command::new("redis-server");
    redis.args(["--port", "0", "--save", "", "--unixsocket"]).arg(&socket).stdout(Stdio::null());
    let mut redis = Process(redis.current_dir(&directory).spawn().unwrap());
    while UnixStream::connect(&socket).is_err() {
        assert!(redis.0.try_wait().unwrap().is_none(), "Redis did not start");
        thread::sleep(Duration::from_millis(10));
    }
    let url = format!("unix://{}", socket.display());
    hold_one_limit(&[("redis", &url)], |port| {
        let mut java = java();
        java.args(["Caller", port, &url]);
        let mut python = python_with_package_in(directory.path());
        python.args([&format!("{PACKAGE}/tests/programs/caller.py"), port, &url]);
        vec![java, python]
    });
}
