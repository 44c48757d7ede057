//! The figures of a host-wide limit. `TIDEGATE` names the binary, and `sem` is GNU parallel's.
//!
//! The arguments choose among the parts `free`, `handover`, `run`, `jobs` and `mixed`. The other
//! processes that a part needs are this program again, with `as ROLE`.

mod mixed;

use std::{
    env,
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant, UNIX_EPOCH},
};

use tidegate::{Gate, Policy};
use tidegate_host::Host;

fn main() {
    let args: Vec<_> = env::args().skip(1).filter(|arg| arg != "--bench").collect();
    match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["as", "passer"] => return pass_the_slot(),
        ["as", role, address, member] => return mixed::play(role, address, member),
        _ => {}
    }
    let parts: [(_, fn(&Bench)); 5] = [
        ("free", free),
        ("handover", handover),
        ("run", run),
        ("jobs", jobs),
        ("mixed", mixed::measure),
    ];
    for (_, part) in
        parts.iter().filter(|(name, _)| args.is_empty() || args.contains(&name.to_string()))
    {
        // Beside the default directory, so on the same file system.
        part(&Bench(
            tempfile::tempdir_in(Host::new().unwrap().directory().parent().unwrap()).unwrap(),
        ));
    }
}

struct Bench(tempfile::TempDir);

impl Bench {
    fn command(&self, program: impl AsRef<std::ffi::OsStr>, line: &str) -> Command {
        let mut command = Command::new(program);
        command.args(line.split_whitespace()).env(Host::DIRECTORY_VARIABLE, self.0.path());
        command
    }

    fn tidegate(&self, line: &str) -> Command {
        self.command(env::var_os("TIDEGATE").expect("run scripts/bench"), line)
    }

    fn role(&self, line: &str) -> Command {
        self.command(env::current_exe().unwrap(), &format!("as {line}"))
    }
}

fn shared(host: &Host, limit: usize) -> Gate {
    let gate = Gate::builder("bench").limit(limit).policy(Policy::Block).build().unwrap();
    host.share(&gate).unwrap();
    gate
}

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times[times.len() / 2]
}

fn time(work: impl FnOnce()) -> Duration {
    let began = Instant::now();
    work();
    began.elapsed()
}

fn succeed(command: &mut Command) {
    assert!(command.status().unwrap().success(), "{command:?}");
}

fn free(bench: &Bench) {
    let host = Host::at(bench.0.path()).unwrap();
    for members in [1, 8, 50] {
        let gates: Vec<_> = (0..members).map(|_| shared(&host, 5)).collect();
        let round = || time(|| (0..5000).for_each(|_| drop(gates[0].acquire_blocking().unwrap())));
        let each = median((0..15).map(|_| round() / 5000).collect());
        println!("an admission and its release, among {members} members: {each:.2?}");
    }
}

/// Prints when each of its calls began and ended.
fn pass_the_slot() {
    let (gate, now) =
        (shared(&Host::new().unwrap(), 1), || UNIX_EPOCH.elapsed().unwrap().as_nanos());
    let call = |_| {
        let (_permit, began) = (gate.acquire_blocking().unwrap(), now());
        thread::sleep(Duration::from_millis(2));
        format!("{began} {}\n", now())
    };
    print!("{}", (0..400).map(call).collect::<String>());
}

fn handover(bench: &Bench) {
    let passers = [(); 2].map(|()| bench.role("passer").stdout(Stdio::piped()).spawn().unwrap());
    let mut calls: Vec<(u64, u64, usize)> = Vec::new();
    for (who, passer) in passers.into_iter().enumerate() {
        let text = String::from_utf8(passer.wait_with_output().unwrap().stdout).unwrap();
        let times = text.lines().filter_map(|line| line.split_once(' '));
        calls.extend(
            times.map(|(began, ended)| (began.parse().unwrap(), ended.parse().unwrap(), who)),
        );
    }
    calls.sort_unstable();
    let passes = calls.windows(2).filter(|pair| pair[0].2 != pair[1].2);
    let gaps: Vec<_> = passes.map(|pair| Duration::from_nanos(pair[1].0 - pair[0].1)).collect();
    println!("a slot passes between processes, {} times: {:.0?}", gaps.len(), median(gaps));
}

fn run(bench: &Bench) {
    let mut commands =
        [bench.command("true", ""), bench.tidegate("run --name bench --limit 4 -- true")];
    let rounds = (0..300).map(|_| commands.each_mut().map(|command| time(|| succeed(command))));
    let (alone, gated) = rounds.map(|[alone, gated]| (alone, gated)).unzip();
    let (alone, gated) = (median(alone), median(gated));
    println!("`true` takes {alone:.2?}, and under `tidegate run` {:.2?} more", gated - alone);
}

/// A shell starts each job in the background, as `sem` does by itself.
fn jobs(bench: &Bench) {
    let count = env::var("JOBS").unwrap_or("1000".into());
    let shell = |each: &str, last: &str| {
        let script = format!("for i in $(seq {count}); do {each} done; {last}");
        time(|| succeed(bench.command("sh", "-c").arg(script).env("HOME", bench.0.path())))
    };
    let ours = shell("\"$TIDEGATE\" run --name bench --limit 4 -- true &", "wait");
    println!("{count} jobs at limit 4: tidegate run {ours:.2?}");
    let theirs = shell("sem --will-cite --id bench -j4 true;", "sem --will-cite --id bench --wait");
    println!(
        "{count} jobs at limit 4: sem {theirs:.2?}, {:.0} times as long",
        theirs.div_duration_f64(ours)
    );
}
