//! Asking members for their health path, which can take one out before a real call meets it.

use std::{collections::HashSet, sync::Arc, time::Duration};

use http::{Request, Uri, header::HOST};
use http_body_util::{BodyExt, Limited};
use tokio::{
    runtime::Handle,
    task::JoinSet,
    time::{MissedTickBehavior, interval, timeout},
};

use super::Member;
use crate::{Body, router::Router, upstream::Needs};

/// How often a member is asked, and how long it has to answer.
const EVERY: Duration = Duration::from_secs(2);
/// One late answer may only mean that the member is busy.
const FAILURES_IN_A_ROW: u32 = 2;
/// An answer is read so that its connection can be kept.
const LONGEST_ANSWER: usize = 64 * 1024;

/// Starts a task for each member that has a health path. Dropping the set stops them.
pub(crate) fn start_checks(router: &Router, runtime: &Handle) -> JoinSet<()> {
    let (mut tasks, mut seen) = (JoinSet::new(), HashSet::new());
    for member in router.pool_members() {
        if let Some(path) = &member.settings.health_path
            && seen.insert(member.settings.gate.name())
        {
            tasks.spawn_on(keep_checking(member.clone(), path.clone().into()), runtime);
        }
    }
    tasks
}

async fn keep_checking(member: Arc<Member>, path: Uri) {
    let (gate, mut ticks, mut failures) = (&member.settings.gate, interval(EVERY), 0);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        let checked = timeout(EVERY, check(&member, path.clone())).await;
        let Err(why) = checked.unwrap_or_else(|_| Err("it did not answer in time".into())) else {
            if std::mem::take(&mut failures) >= FAILURES_IN_A_ROW {
                tracing::info!(member = gate.name(), "the health check passes again");
            }
            gate.note_health(true);
            continue;
        };
        failures = failures.saturating_add(1);
        if failures == FAILURES_IN_A_ROW {
            tracing::warn!(member = gate.name(), "the health check fails: {why}");
        }
        if failures >= FAILURES_IN_A_ROW {
            gate.note_health(false);
        }
    }
}

async fn check(member: &Member, path: Uri) -> Result<(), String> {
    let (route, mut request) = (&member.to.route, Request::new(Body::empty()));
    *request.uri_mut() = path;
    request.headers_mut().insert(HOST, route.upstream.url().host_header().clone());
    request.headers_mut().extend(route.set_headers.clone());
    let sent = member.to.client.send(request, Needs::Nothing, EVERY).await;
    let (head, body) = sent.map_err(|error| error.to_string())?.into_parts();
    let _ = Limited::new(body, LONGEST_ANSWER).collect().await;
    if head.status.is_success() { Ok(()) } else { Err(format!("it answered {}", head.status)) }
}
