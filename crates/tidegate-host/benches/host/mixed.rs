//! Fifty processes of four kinds on a limit of 5, with calls of 50 ms, counted at the dependency.

use std::{
    collections::HashMap,
    env,
    io::{BufRead, BufReader, Read, Write, stdin},
    net::{TcpListener, TcpStream},
    process::{Child, Stdio},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use tidegate_host::Host;

use crate::{Bench, shared, succeed};

const LIMIT: usize = 5;
const CALL: Duration = Duration::from_millis(50);
const WARM_UP: Duration = Duration::from_secs(2);
const MEASURED: Duration = Duration::from_secs(10);

#[derive(Default)]
struct Seen {
    running: usize,
    peak: usize,
    busy: Duration,
    calls: HashMap<String, usize>,
}

fn serve(listener: &TcpListener, seen: &Arc<Mutex<Seen>>) {
    for stream in listener.incoming() {
        let (mut stream, seen) = (stream.unwrap(), seen.clone());
        thread::spawn(move || {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let Some(member) = head.first() else { return };
            let (began, mut counts) = (Instant::now(), seen.lock().unwrap());
            counts.running += 1;
            counts.peak = counts.peak.max(counts.running);
            drop(counts);
            thread::sleep(CALL);
            let mut counts = seen.lock().unwrap();
            counts.running -= 1;
            counts.busy += began.elapsed();
            *counts.calls.entry(member.clone()).or_default() += 1;
            drop(counts);
            let _ = stream
                .write_all(b"HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: 0\r\n\r\n");
        });
    }
}

fn call(address: &str, member: &str) {
    let mut stream = TcpStream::connect(address).unwrap();
    let request = format!("GET /{member} HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\r\n");
    stream.write_all(request.as_bytes()).unwrap();
    stream.read_to_end(&mut Vec::new()).unwrap();
}

/// Is one of the other processes.
pub fn play(role: &str, address: &str, member: &str) {
    match role {
        "command" => call(address, member),
        "server" => stdin().lines().for_each(|line| {
            let request: serde_json::Value = serde_json::from_str(&line.unwrap()).unwrap();
            call(address, member);
            println!(r#"{{"jsonrpc":"2.0","id":{},"result":{{"content":[]}}}}"#, request["id"]);
        }),
        _ => {
            let gate = shared(&Host::new().unwrap(), LIMIT);
            stdin().lines().for_each(|_| {
                let permit = gate.acquire_blocking().unwrap();
                call(address, member);
                drop(permit);
                println!();
            });
        }
    }
}

/// Has `child` make a call for each line that it is sent, and answer with a line.
fn drive(mut child: Child, is_over: &AtomicBool) {
    let mut answers = BufReader::new(child.stdout.take().unwrap()).lines();
    for id in (0..).take_while(|_| !is_over.load(Relaxed)) {
        let line = format!(
            r#"{{"jsonrpc":"2.0","id":{id},"method":"tools/call","params":{{"name":"a"}}}}"#
        );
        writeln!(child.stdin.as_ref().unwrap(), "{line}").unwrap();
        answers.next().unwrap().unwrap();
    }
    child.wait().unwrap();
}

fn keep_calling(bench: &Bench, member: usize, dependency: &str, is_over: &AtomicBool) {
    let (gate, this) = (format!("--name bench --limit {LIMIT}"), env::current_exe().unwrap());
    let around = |line: &str, role: &str| {
        let mut command = bench.tidegate(&format!("{line} {gate} --log-level warn --"));
        command.arg(&this).args(["as", role, dependency, &member.to_string()]);
        command
    };
    let piped = |mut command: std::process::Command| {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap()
    };
    let rounds = (0..).take_while(|_: &u64| !is_over.load(Relaxed));
    match member % 4 {
        0 => rounds.for_each(|_| succeed(&mut around("run", "command"))),
        1 => drive(piped(around("mcp --host-wide", "server")), is_over),
        2 => drive(piped(bench.role(&format!("library {dependency} {member}"))), is_over),
        _ => {
            let line =
                format!("proxy --host-wide {gate} --listen 0 --upstream http://{dependency}");
            let mut proxy = bench.tidegate(&line).stderr(Stdio::piped()).spawn().unwrap();
            let mut log = BufReader::new(proxy.stderr.take().unwrap()).lines().map(Result::unwrap);
            let address =
                log.find_map(|line| Some(line.split_once("listening on http://")?.1.to_owned()));
            rounds.for_each(|_| call(address.as_ref().unwrap(), &member.to_string()));
            proxy.kill().and_then(|()| proxy.wait()).unwrap();
        }
    }
}

pub fn measure(bench: &Bench) {
    let (listener, seen) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Mutex<Seen>>::default());
    let (address, counted) = (listener.local_addr().unwrap().to_string(), seen.clone());
    thread::spawn(move || serve(&listener, &counted));
    let (is_over, address) = (&AtomicBool::new(false), &address);
    thread::scope(|scope| {
        (0..50).for_each(|member| {
            drop(scope.spawn(move || keep_calling(bench, member, address, is_over)))
        });
        thread::sleep(WARM_UP);
        let mut counts = seen.lock().unwrap();
        (counts.busy, counts.calls) = Default::default();
        drop(counts);
        let began = Instant::now();
        thread::sleep(MEASURED);
        is_over.store(true, Relaxed);

        let counts = seen.lock().unwrap();
        let busy = 100.0 * counts.busy.div_duration_f64(began.elapsed()) / LIMIT as f64;
        let (fewest, most) =
            (counts.calls.values().min().unwrap(), counts.calls.values().max().unwrap());
        println!(
            "{} mixed processes: slots {busy:.1}% busy, {fewest} to {most} calls each",
            counts.calls.len()
        );
    });
    println!("their peak at limit {LIMIT}: {}", seen.lock().unwrap().peak);
}
