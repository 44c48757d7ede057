//! Holders, stalls, spans and metrics.

use tidegate::Gate;
use tokio::time::sleep;
use tracing::Instrument;

use crate::fixtures::*;

#[tokio::test(start_paused = true)]
async fn holders_are_listed_oldest_first_with_the_line_that_started_them() {
    let gate = Gate::new(9);
    let (_task, task_line) = (gate.spawn(sleep(secs(60))).await.unwrap(), line!());
    sleep(secs(2)).await;
    let (permit, label_line) = (gate.request().label("import").try_acquire().unwrap(), line!());
    let _unlisted = gate.try_acquire().unwrap();
    sleep(secs(1)).await;

    let holders = gate.holders();
    let listed: Vec<_> =
        holders.iter().map(|one| (one.label.as_deref(), one.age, one.location.line())).collect();
    assert_eq!(listed, [(None, secs(3), task_line), (Some("import"), secs(1), label_line)]);
    #[cfg(feature = "serde")]
    assert_eq!(
        serde_json::to_value(&holders[1]).unwrap(),
        serde_json::json!({"label": "import", "age_ms": 1000.0, "weight": 1, "location": holders[1].location.to_string()})
    );

    let _inherits = permit.spawn(sleep(secs(60)));
    let labels: Vec<_> = gate.holders().into_iter().map(|one| one.label).collect();
    assert_eq!(labels, [None, Some("import".into())]);
}

#[tokio::test]
async fn a_task_that_blocks_its_thread_is_counted_and_logged_in_its_callers_span() {
    let log = Log::start();
    let gate = builder(2).watch_stalls().build().unwrap();
    let blocking = async |()| {
        std::thread::sleep(ms(25));
        Ok::<_, &str>(())
    };
    let (fan_out, line) = (gate.fan_out([()], blocking), line!());
    async { fan_out.await }.instrument(tracing::info_span!("import")).await.all().unwrap();

    assert_eq!(gate.stats().stalls, 1);
    let log = log.text();
    assert!(log.contains("import") && log.contains(&format!("observing.rs:{line}:")), "{log}");
}

#[cfg(feature = "metrics")]
#[test]
fn stats_are_exported_as_metrics() {
    use metrics_util::debugging::{DebugValue, DebuggingRecorder};
    let (gate, recorder) = (Gate::new(2), DebuggingRecorder::new());
    let _held = hold(&gate, 2);
    gate.try_acquire().unwrap_err();
    metrics::with_local_recorder(&recorder, || gate.export_metrics());

    let snapshot = recorder.snapshotter().snapshot().into_vec();
    let value = |name: &str, label: &str| {
        let is_it = |key: &metrics::Key| {
            key.name() == name && key.labels().any(|found| found.value() == label)
        };
        &snapshot.iter().find(|(key, ..)| is_it(key.key())).unwrap().3
    };
    assert_eq!(*value("tidegate_in_flight", "default"), DebugValue::Gauge(2.0.into()));
    assert_eq!(*value("tidegate_rejected_total", "full"), DebugValue::Counter(1));
}

#[cfg(feature = "metrics")]
#[test]
fn gates_that_share_a_name_export_apart() {
    use metrics_util::debugging::{DebugValue, DebuggingRecorder};

    let limits = |gates: &[&Gate]| {
        let recorder = DebuggingRecorder::new();
        metrics::with_local_recorder(&recorder, || gates.iter().for_each(|it| it.export_metrics()));
        let all = recorder.snapshotter().snapshot().into_vec().into_iter();
        let limits = all.filter(|(key, ..)| key.key().name() == "tidegate_limit");
        let show = |(key, _, _, value): (metrics_util::CompositeKey, _, _, _)| {
            let DebugValue::Gauge(limit) = value else { panic!("{value:?}") };
            format!("{}={limit}", key.key().labels().next().unwrap().value())
        };
        limits.map(show).collect::<Vec<_>>()
    };
    let twin = |limit| Gate::builder("twin").limit(limit).build().unwrap();
    let (first, second) = (twin(1), twin(2));
    assert_eq!(limits(&[&first, &second, &first.clone()]), ["twin=1", "twin-2=2"]);
    drop(first);
    assert_eq!(limits(&[&second, &twin(3)]), ["twin-2=2", "twin=3"]);
}
