//! What the MCP gate costs, beside a direct connection to the same server.
//!
//! The server is this program again. It and the client do nothing but read and write lines, so the
//! gate's share is as large as it can be.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

const TIDEGATE: &str = env!("CARGO_BIN_EXE_tidegate");
const LARGE: usize = 20 << 20;

/// A value of about 20 MiB of each kind, or a small one.
fn payload(kind: &str) -> String {
    let fill = |unit: &str| unit.repeat(LARGE / unit.len());
    match kind {
        "base64" => format!(r#""{}""#, fill("iVBORw0KGgoAAAANSUhEUg")),
        "code" => format!(r#""{}""#, fill(r#"    if x {\n        print(\"a\", b[0]);\n    }\n"#)),
        "records" => format!("[{}0]", fill(r#"{"id":17,"name":"Ada","tags":["a","b"]},"#)),
        _ => r#""hello""#.into(),
    }
}

fn call(kind: &str) -> String {
    let params = format!(r#"{{"name":"echo","arguments":{{"value":{}}}}}"#, payload(kind));
    format!("{{\"method\":\"tools/call\",\"params\":{params},\"jsonrpc\":\"2.0\",\"id\":1}}\n")
}

fn result(kind: &str) -> String {
    let result = format!(r#"{{"content":[],"structuredContent":{{"value":{}}}}}"#, payload(kind));
    format!("{{\"result\":{result},\"jsonrpc\":\"2.0\",\"id\":1}}\n")
}

fn over_http(first_line: &str, body: &str) -> String {
    let headers = format!(
        "host: localhost\r\ncontent-type: application/json\r\ncontent-length: {}",
        body.len()
    );
    format!("{first_line}\r\n{headers}\r\n\r\n{body}")
}

/// Reads lines up to one that is a JSON object, and so past any HTTP head. False at the end.
fn read_message(input: &mut impl BufRead, line: &mut Vec<u8>) -> io::Result<bool> {
    loop {
        line.clear();
        if input.read_until(b'\n', line)? == 0 || line[0] == b'{' {
            return Ok(!line.is_empty());
        }
    }
}

fn buffered<R: Read>(input: R) -> BufReader<R> {
    BufReader::with_capacity(256 << 10, input)
}

fn serve(input: impl Read, mut output: impl Write, answer: &str) -> io::Result<()> {
    let (mut input, mut line) = (buffered(input), Vec::new());
    while read_message(&mut input, &mut line)? {
        output.write_all(answer.as_bytes())?;
    }
    Ok(())
}

struct Client {
    input: BufReader<Box<dyn Read>>,
    output: Box<dyn Write>,
    process: Option<Child>,
}

impl Client {
    fn stdio(prefix: &[&str], kind: &str, wide_pipes: bool) -> io::Result<Self> {
        let this = std::env::current_exe()?.display().to_string();
        let words = [prefix, &[&this, "serve", kind]].concat();
        let mut command = Command::new(words[0]);
        let mut process =
            command.args(&words[1..]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let (input, output) = (process.stdout.take().unwrap(), process.stdin.take().unwrap());
        if wide_pipes {
            #[cfg(target_os = "linux")]
            rustix::pipe::fcntl_setpipe_size(&input, 256 << 10)
                .and(rustix::pipe::fcntl_setpipe_size(&output, 256 << 10))?;
        }
        Ok(Self {
            input: buffered(Box::new(input)),
            output: Box::new(output),
            process: Some(process),
        })
    }

    fn http(kind: &str, gated: bool) -> io::Result<Self> {
        let (listener, answer) = (TcpListener::bind("127.0.0.1:0")?, result(kind));
        let (mut address, mut process) = (listener.local_addr()?.to_string(), None);
        std::thread::spawn(move || {
            let answer = &over_http("HTTP/1.1 200 OK", &answer);
            // The proxy opens more than one connection while it learns whether reuse is safe.
            std::thread::scope(|threads| {
                for stream in listener.incoming().map_while(Result::ok) {
                    threads.spawn(move || serve(&stream, &stream, answer));
                }
            });
        });
        if gated {
            let mut command = Command::new(TIDEGATE);
            command.args("proxy --protocol mcp --limit 4 --threads 1 --listen 0".split(' '));
            command.arg(format!("--upstream=http://{address}")).stderr(Stdio::piped());
            let log = BufReader::new(process.insert(command.spawn()?).stderr.as_mut().unwrap());
            let mut lines = log.lines().map_while(Result::ok);
            let found =
                lines.find_map(|line| Some(line.split_once("listening on http://")?.1.into()));
            address = found.expect("the proxy says where it listens");
        }
        let stream = TcpStream::connect(address)?;
        Ok(Self {
            input: buffered(Box::new(stream.try_clone()?)),
            output: Box::new(stream),
            process,
        })
    }

    fn time(&mut self, request: &str, expected: &str, line: &mut Vec<u8>) -> io::Result<Duration> {
        let start = Instant::now();
        self.output.write_all(request.as_bytes())?;
        read_message(&mut self.input, line)?;
        let took = start.elapsed();
        assert!(
            line == expected.as_bytes(),
            "the answer was changed: {:.300}",
            String::from_utf8_lossy(line)
        );
        Ok(took)
    }

    /// The gate's resident memory, on Linux.
    fn resident(&self) -> String {
        let path = format!("/proc/{}/status", self.process.as_ref().unwrap().id());
        let status = std::fs::read_to_string(path).unwrap_or_default();
        let kib = status.split("VmRSS:").nth(1).and_then(|rest| rest.split_whitespace().next());
        format!("{:.1} MiB", kib.and_then(|kib| kib.parse().ok()).unwrap_or(f64::NAN) / 1024.0)
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        if let Some(process) = &mut self.process {
            let _ = process.kill().and_then(|()| process.wait());
        }
    }
}

/// Prints the median round trip of each client: direct, gated, and perhaps direct on wide pipes.
/// They take turns, so that the machine's other work falls on all alike.
fn compare(name: &str, clients: &mut [Client], request: &str, expected: &str) -> io::Result<()> {
    let run = if request.len() + expected.len() > 1 << 20 { 1 } else { 300 };
    let (mut times, mut line) = (vec![Vec::new(); clients.len()], Vec::new());
    for _ in 0..21 {
        for (client, times) in clients.iter_mut().zip(&mut times) {
            for _ in 0..run {
                times.push(client.time(request, expected, &mut line)?);
            }
        }
    }
    times.iter_mut().for_each(|times| times.sort_unstable());
    let medians: Vec<_> = times.iter().map(|times| times[times.len() / 2]).collect();
    let (direct, gated) = (medians[0], medians[1]);
    let wide =
        medians.get(2).map(|wide| format!("{wide:.1?} ({:.2}x)", gated.div_duration_f64(*wide)));
    let sign = if gated < direct { "-" } else { "" };
    let (added, ratio) = (gated.abs_diff(direct), gated.div_duration_f64(direct));
    let wide = wide.unwrap_or_default();
    println!("| {name} | {direct:.1?} | {gated:.1?} | {sign}{added:.1?} | {ratio:.2}x | {wide} |");
    Ok(())
}

fn main() -> io::Result<()> {
    if let [_, serve_word, kind] = &std::env::args().collect::<Vec<_>>()[..]
        && serve_word == "serve"
    {
        return serve(io::stdin(), io::stdout(), &result(kind));
    }
    let gate = [TIDEGATE, "mcp", "--limit", "4", "--log-level", "error", "--"];
    println!("| round trip | direct | gated | added | ratio | direct on 256 KiB pipes |");
    println!("|---|---|---|---|---|---|");
    let mut resident = Vec::new();
    for (name, up, down) in [
        ("small call", "small", "small"),
        ("20 MiB result, base64", "small", "base64"),
        ("20 MiB result, source code", "small", "code"),
        ("20 MiB result, JSON records", "small", "records"),
        ("20 MiB argument, base64", "base64", "small"),
        ("20 MiB argument, JSON records", "records", "small"),
    ] {
        let mut clients =
            vec![Client::stdio(&[], down, false)?, Client::stdio(&gate, down, false)?];
        if up != down {
            clients.push(Client::stdio(&[], down, true)?);
        }
        compare(&format!("stdio, {name}"), &mut clients, &call(up), &result(down))?;
        std::thread::sleep(Duration::from_millis(50));
        resident.push(clients[1].resident());
    }
    for (name, down) in [("small call", "small"), ("20 MiB result, JSON records", "records")] {
        let clients = &mut [Client::http(down, false)?, Client::http(down, true)?];
        let request = over_http("POST /mcp HTTP/1.1", &call("small"));
        compare(&format!("HTTP, {name}"), clients, &request, &result(down))?;
    }
    println!("\nResident when idle after each stdio row: {}", resident.join(", "));
    Ok(())
}
