//! The `axum_harness` example on tokio alone, for comparison. A call must be a task to keep its
//! permits when its caller leaves, so the context cannot be borrowed.

#[path = "mock/tools.rs"]
mod tools;

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock, Mutex},
    time::Duration,
};

use axum::{Router, extract::Path, routing::post};
use futures_util::future::{BoxFuture, FutureExt, join_all};
use tokio::{
    sync::Semaphore,
    time::{Instant, timeout_at},
};
use tools::{BUDGET, LIMITS, PLAN, SUB_AGENT_PLAN, TENANT_LIMIT, Tool, call_tool};

type Shares = HashMap<(Tool, Arc<str>), Arc<Semaphore>>;
static TOOLS: LazyLock<[Semaphore; 4]> = LazyLock::new(|| LIMITS.map(Semaphore::new));
static SHARES: LazyLock<Mutex<Shares>> = LazyLock::new(Mutex::default);

async fn call(tool: Tool, tenant: Arc<str>, context: Arc<str>, by: Instant) -> Option<String> {
    let new = || Arc::new(Semaphore::new(TENANT_LIMIT));
    let share = SHARES.lock().ok()?.entry((tool, tenant.clone())).or_insert_with(new).clone();
    let permits = (share.acquire_owned().await, TOOLS[tool as usize].acquire().await);
    let task = tokio::spawn(async move {
        let (_permits, by) = (permits, by - Duration::from_millis(250));
        match tool {
            Tool::SubAgent => format!("[{}]", agent(SUB_AGENT_PLAN, tenant, context, by).await),
            tool => call_tool(tool, &context).await,
        }
    });
    task.await.ok()
}

fn agent(plan: &[Tool], tenant: Arc<str>, context: Arc<str>, by: Instant) -> BoxFuture<'_, String> {
    let call = |tool: &Tool| timeout_at(by, call(*tool, tenant.clone(), context.clone(), by));
    let answers = join_all(plan.iter().map(call));
    answers.map(|all| Vec::from_iter(all.into_iter().flatten().flatten()).join(" ")).boxed()
}

async fn answer(Path(tenant): Path<String>, context: String) -> String {
    agent(PLAN, tenant.into(), context.into(), Instant::now() + BUDGET).await
}

#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn main() {
    tools::try_out(Router::new().route("/{tenant}", post(answer))).await;
}
