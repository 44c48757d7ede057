//! Seeded traffic, reloads, killed replicas and restarts of the store against real proxies, for as
//! long as `TIDEGATE_SOAK_SECONDS` says. `TIDEGATE_SOAK_SEED` picks another run.

mod caller;
mod upstream;

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::Ordering::SeqCst},
    time::Duration,
};

use caller::{Call, Outcome, Target};
use fastrand::Rng;
use futures_util::future::join_all;
use tokio::{
    sync::watch,
    task::{JoinHandle, JoinSet},
    time::{Instant, sleep},
};
use upstream::Upstream;

use crate::{
    harness::{ConfigFile, Signal, Tidegate},
    replicas::server::{Server, until},
};

const LIMIT: usize = 6;
/// More than the limit and the queue hold.
const LARGEST_BURST: usize = 40;
/// The pooled connections of a limit's worth of calls, twice over.
const SPARE_FILES: usize = 2 * LIMIT;
/// In ten minutes this is under 100 bytes a call.
const SPARE_KIB: usize = 3 << 10;

struct Proxy {
    process: Tidegate,
    target: Target,
    file: ConfigFile,
    /// Only a proxy with no store renames its gate, as a store keeps each name's limit apart.
    store: Option<String>,
    files_at_start: usize,
    resident_kib: Vec<usize>,
}

impl Proxy {
    async fn start(upstream: &Upstream, store: Option<String>, rng: &mut Rng) -> Self {
        let file = ConfigFile::new(config(store.as_deref(), rng));
        let (process, address) =
            file.proxy(&[("URL", &format!("http://{}", upstream.address))]).await;
        let target = Target { address, is_killed: Arc::default() };
        let mut this =
            Self { process, target, file, store, files_at_start: 0, resident_kib: vec![] };
        this.files_at_start = this.open_files();
        this
    }

    async fn reload(&mut self, rng: &mut Rng) {
        let is_sound = rng.u8(..5) > 0;
        let content = if is_sound { config(self.store.as_deref(), rng) } else { "limit =".into() };
        let verdict = self.file.reload(&self.process, &content).await;
        assert_eq!(verdict.ends_with("reload done"), is_sound, "{verdict}");

        let status =
            std::fs::read_to_string(format!("/proc/{}/status", self.process.pid())).unwrap();
        let line = status.split_once("RssAnon:").unwrap().1;
        self.resident_kib.push(line.split_whitespace().next().unwrap().parse().unwrap());
    }

    fn open_files(&self) -> usize {
        std::fs::read_dir(format!("/proc/{}/fd", self.process.pid())).unwrap().count()
    }

    async fn check_at_rest(&mut self) {
        let status = crate::harness::soon("all permits to come back", async {
            loop {
                let status = self.process.status().await;
                let is_idle =
                    |gate: &serde_json::Value| gate["in_flight"] == 0 && gate["queued"] == 0;
                let is_over =
                    status["retiring"] == serde_json::json!([]) && status["connections"] == 0;
                if is_over && status["gates"].as_array().unwrap().iter().all(is_idle) {
                    return status;
                }
                sleep(Duration::from_millis(20)).await;
            }
        })
        .await;
        for gate in status["gates"].as_array().unwrap() {
            assert_eq!([&gate["withheld"], &gate["bytes"]], [0, 0]);
            assert!(
                gate["scope"] == "deployment" || gate["available"] == gate["limit"],
                "{gate:#}"
            );
        }
        // The edge cap counts each call on its way to the one gate, which has kept its counts.
        if self.store.is_some() {
            let (gate, edge) = (self.process.gate("a").await, self.process.gate("edge").await);
            let outcomes =
                ["admitted", "rejected", "left"].map(|count| gate[count].as_u64().unwrap());
            assert_eq!(edge["admitted"], outcomes.iter().sum::<u64>());
        }

        let files = (self.files_at_start, self.open_files());
        let (early, late) = self.resident_kib.split_at(self.resident_kib.len() / 3 + 1);
        let kib = (*early.iter().max().unwrap(), *late.iter().max().unwrap_or(&0));
        let reloads = self.resident_kib.len();
        println!(
            "  {reloads} reloads; files at start and end {files:?}; KiB early and late {kib:?}"
        );
        assert!(files.1 <= files.0 + SPARE_FILES && kib.1 <= kib.0 + SPARE_KIB);
        self.process.signal(Signal::TERM);
        assert_eq!(self.process.exit().await, Some(0));
        assert!(!self.process.log().contains("panicked"));
    }
}

fn config(store: Option<&str>, rng: &mut Rng) -> String {
    let (name, outer) = match store {
        Some(_) => ('a', None),
        None => (rng.char('a'..='c'), rng.bool().then(|| rng.char('x'..='y'))),
    };
    let store =
        store.map_or(String::new(), |url| format!("store = {{ redis = '{url}', lease = '2s' }}"));
    let within = outer.map_or(String::new(), |outer| {
        format!("within = '{outer}'\n[gates.{outer}]\nlimit = {LIMIT}")
    });
    let policy = ["policy = 'shed'", "max_wait = '300ms'", "max_wait = '1s'", "policy = 'block'"]
        [rng.usize(..4)];
    let (limit, queue) = (rng.usize(LIMIT - 1..=LIMIT), rng.usize(5..25));
    // The gate learns the length of each route's calls apart.
    let routes =
        ["'/'", "'/long'", "'/late-stream'", "'/tool'\nprotocol = 'mcp'\ncancel_grace = '1ms'"]
            .map(|path| {
                format!("[[routes]]\nupstream = '${{URL}}'\ngate = '{name}'\npath = {path}\n")
            });
    format!(
        "threads = 2\nedge_limit = 1000\n{store}
        [gates.{name}]\nlimit = {limit}\nqueue = {queue}\ncall_timeout = '3s'\n{policy}\n{within}
        {}",
        routes.concat()
    )
}

/// A replica that is to be killed. The others last the whole run, so that a leak in them would show.
struct Victim {
    proxy: Proxy,
    /// A replica's slots are kept for as long as its own calls have lasted, so it sees a long one.
    first_long_call: JoinHandle<()>,
}

impl Victim {
    async fn start(upstream: &Upstream, store: String, rng: &mut Rng) -> Self {
        let proxy = Proxy::start(upstream, Some(store), rng).await;
        let first_long_call =
            tokio::spawn(long_call(proxy.target.clone(), rng.u64(..), rng.fork()));
        Self { proxy, first_long_call }
    }

    /// Kills it once it has a call running that will outlast its lease.
    async fn kill(self, upstream: &Upstream, rng: &mut Rng) {
        let (Self { mut proxy, first_long_call }, id) = (self, rng.u64(..));
        first_long_call.await.unwrap();
        let _cut = tokio::spawn(long_call(proxy.target.clone(), id, rng.fork()));
        until("the long call runs", || upstream.record.lock().unwrap().runs.contains_key(&id))
            .await;
        proxy.target.is_killed.store(true, SeqCst);
        proxy.process.signal(Signal::KILL);
        proxy.process.exit().await;
        assert!(!proxy.process.log().contains("panicked"));
    }
}

/// Tries again for as long as it is refused.
async fn long_call(proxy: Target, id: u64, mut rng: Rng) {
    while Call::long(id, &mut rng).make(proxy.clone()).await == Outcome::Refused {
        sleep(Duration::from_millis(20)).await;
    }
}

/// About a hundred calls a second, some of them in bursts.
async fn traffic(
    proxies: watch::Receiver<Vec<Target>>,
    mut rng: Rng,
    end: Instant,
) -> Vec<(u64, Outcome)> {
    let (mut calls, mut ids) = (JoinSet::new(), 0..);
    while Instant::now() < end {
        let size = if rng.u8(..50) == 0 { rng.usize(..LARGEST_BURST) } else { 1 };
        for id in ids.by_ref().take(size) {
            let proxy = rng.choice(proxies.borrow().iter()).unwrap().clone();
            let call = Call::new(id, &mut rng).make(proxy);
            calls.spawn(async move { (id, call.await) });
        }
        sleep(Duration::from_millis(rng.u64(..28))).await;
    }
    calls.join_all().await
}

fn check_calls(what: &str, upstream: &Upstream, outcomes: &[(u64, Outcome)]) {
    let record = upstream.record.lock().unwrap();
    let mut counts = BTreeMap::<_, usize>::new();
    for (id, outcome) in outcomes {
        let runs = record.runs.get(id).copied().unwrap_or(0);
        let allowed = match outcome {
            Outcome::Answered => 1..=1,
            Outcome::Refused => 0..=0,
            Outcome::Failed | Outcome::Left | Outcome::Cancelled => 0..=1,
        };
        assert!(allowed.contains(&runs), "{what}: call {id} was {outcome:?} and ran {runs} times");
        *counts.entry(outcome).or_default() += 1;
    }
    println!("{what}: {} calls, {counts:?}; peak {} of {LIMIT}", outcomes.len(), record.peak.len());
    assert_eq!(counts.len(), 5, "every outcome has occurred");
    assert!((LIMIT - 1..=LIMIT).contains(&record.peak.len()), "{:#?}", record.peak);
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

#[tokio::test]
#[ignore = "needs Redis; run scripts/test"]
async fn nothing_passes_the_limit_or_leaks_through_faults_reloads_kills_and_store_restarts() {
    let mut rng = Rng::with_seed(setting("TIDEGATE_SOAK_SEED", 0));
    let mut store = Server::start().await;
    let upstreams = [Upstream::start().await, Upstream::start().await];
    let mut proxies = [
        Proxy::start(&upstreams[0], None, &mut rng).await,
        Proxy::start(&upstreams[1], Some(store.url()), &mut rng).await,
        Proxy::start(&upstreams[1], Some(store.url()), &mut rng).await,
    ];

    let end = Instant::now() + Duration::from_secs(setting("TIDEGATE_SOAK_SECONDS", 20));
    let mut victim = Victim::start(&upstreams[1], store.url(), &mut rng).await;
    let [alone, first, second] = proxies.each_ref().map(|proxy| proxy.target.clone());
    let targets =
        [vec![alone], vec![first, second, victim.proxy.target.clone()]].map(watch::Sender::new);
    let callers =
        targets.each_ref().map(|to| tokio::spawn(traffic(to.subscribe(), rng.fork(), end)));
    let (mut restarts, mut kills) = (0, 0);
    for step in (1..).take_while(|_| Instant::now() < end) {
        sleep(Duration::from_millis(rng.u64(100..500))).await;
        proxies[step % 3].reload(&mut rng).await;
        // Well before the store loses its data, after which nobody could know of the victim's calls.
        if step % 30 == 12 {
            victim.kill(&upstreams[1], &mut rng).await;
            victim = Victim::start(&upstreams[1], store.url(), &mut rng).await;
            targets[1].send_modify(|targets| targets[2] = victim.proxy.target.clone());
            kills += 1;
        }
        if step % 30 == 0 {
            store.kill();
            sleep(Duration::from_millis(rng.u64(..1500))).await;
            store.restart().await;
            restarts += 1;
        }
    }

    let outcomes = join_all(callers).await;
    println!("{restarts} restarts of the store, {kills} replicas killed");
    assert!(kills > 0);
    victim.first_long_call.await.unwrap();
    for proxy in &mut proxies {
        proxy.check_at_rest().await;
    }
    for ((what, upstream), outcomes) in ["alone", "shared"].iter().zip(&upstreams).zip(outcomes) {
        check_calls(what, upstream, &outcomes.unwrap());
    }
}
