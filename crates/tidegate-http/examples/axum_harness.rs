//! An agent harness: three tools with their own limits, a share of each for every tenant, a
//! sub-agent, borrowed context, and whatever is ready after five seconds. `axum_harness_plain` is
//! the same on tokio alone.

#[path = "mock/tools.rs"]
mod tools;

use std::sync::LazyLock;

use axum::{Router, extract::Path, routing::post};
use futures_util::{FutureExt, future::BoxFuture};
use tidegate::{Gate, Request};
use tools::{BUDGET, LIMITS, PLAN, SUB_AGENT_PLAN, TENANT_LIMIT, Tool, call_tool};

static ALL: LazyLock<Gate> = LazyLock::new(|| Gate::new(64));
static TOOLS: LazyLock<[Gate; 4]> = LazyLock::new(|| {
    let tool = || Gate::builder("tool").key_limit(TENANT_LIMIT).within(&ALL);
    LIMITS.map(|limit| tool().limit(limit).build().expect("valid settings"))
});

fn agent<'a>(turn: Request, plan: &'a [Tool], context: &'a str) -> BoxFuture<'a, String> {
    let calls = turn.fan_out(plan.to_vec(), move |tool| async move {
        match tool {
            // It inherits the tenant and the deadline, less a margin in which to answer.
            Tool::SubAgent => format!("[{}]", agent(ALL.request(), SUB_AGENT_PLAN, context).await),
            tool => call_tool(tool, context).await,
        }
    });
    let calls = calls.request(|tool| TOOLS[*tool as usize].request()).infallible().in_place();
    calls.into_future().map(|report| report.partial().join(" ")).boxed()
}

async fn answer(Path(tenant): Path<String>, context: String) -> String {
    agent(ALL.request().key(tenant).timeout(BUDGET), PLAN, &context).await
}

#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn main() {
    tools::try_out(Router::new().route("/{tenant}", post(answer))).await;
}
