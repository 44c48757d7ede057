//! What both harnesses share: three tool servers that count their callers, a model's plan, and the
//! tenants' requests. The clock is paused, so the seconds pass at once.

use std::{collections::BTreeMap, sync::Mutex, time::Duration};

use axum::{Router, body::Body, http::Request};
use futures_util::future::join_all;
use tokio::time::{Instant, sleep};
use tower::ServiceExt;

/// What the model can ask for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Tool {
    Search,
    Browser,
    Shell,
    SubAgent,
}

/// The calls that each tool can serve at once, in the order of `Tool`.
pub const LIMITS: [usize; 4] = [8, 1, 3, 4];
/// The calls that one tenant may have at each tool.
pub const TENANT_LIMIT: usize = 2;
pub const BUDGET: Duration = Duration::from_secs(5);
pub const PLAN: &[Tool] = &[Tool::Search, Tool::Browser, Tool::Shell, Tool::SubAgent];
pub const SUB_AGENT_PLAN: &[Tool] = &[Tool::Search; 12];

/// The calls that are running and their peak, at each tool for each tenant and for `None`, all.
type Counts = BTreeMap<(Tool, Option<String>), (usize, usize)>;
static COUNTS: Mutex<Counts> = Mutex::new(BTreeMap::new());

fn count(tool: Tool, tenant: &str, change: isize) {
    let mut counts = COUNTS.lock().unwrap();
    for whose in [None, Some(tenant.to_owned())] {
        let (running, peak) = counts.entry((tool, whose)).or_default();
        *running = running.saturating_add_signed(change);
        *peak = *running.max(peak);
    }
}

/// Calls a tool's server, which goes on even if its caller leaves. `context` names the tenant.
pub async fn call_tool(tool: Tool, context: &str) -> String {
    let tenant = context.to_owned();
    let server = tokio::spawn(async move {
        count(tool, &tenant, 1);
        sleep(Duration::from_millis(if tool == Tool::Browser { 3000 } else { 900 })).await;
        count(tool, &tenant, -1);
    });
    server.await.unwrap();
    format!("{tool:?}")
}

/// Sends `POST /TENANT` for five tenants at once, in three waves, and checks every limit.
pub async fn try_out(app: Router) {
    for _ in 0..3 {
        let start = Instant::now();
        let answers = join_all(["a", "b", "c", "d", "e"].map(async |tenant| {
            let request = Request::post(format!("/{tenant}")).body(Body::from(tenant)).unwrap();
            let body = app.clone().oneshot(request).await.unwrap().into_body();
            String::from_utf8(axum::body::to_bytes(body, 4096).await.unwrap().into()).unwrap()
        }));
        let answers = answers.await;
        println!("{answers:#?}");
        assert!(start.elapsed() <= BUDGET + Duration::from_millis(5));
        assert!(answers.iter().all(|answer| answer.starts_with("Search")));
        assert!(answers.iter().any(|answer| answer.contains("[Search")), "no partial results");
    }
    for ((tool, tenant), (_, peak)) in COUNTS.lock().unwrap().iter() {
        let limit = if tenant.is_some() { TENANT_LIMIT } else { LIMITS[*tool as usize] };
        assert!(*peak <= limit, "{tool:?} had {peak} calls of {tenant:?}");
    }
}
