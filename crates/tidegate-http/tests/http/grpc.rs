//! The layer in a tonic server, called by a tonic client.

use futures_util::{StreamExt, stream::BoxStream};
use tidegate::Gate;
use tidegate_http::GateLayer;
use tokio::task::JoinSet;
use tonic::{
    Code, Request, Response, Status,
    transport::{Channel, Server, server::TcpIncoming},
};
use tonic_health::pb::{
    HealthCheckRequest as Question, HealthCheckResponse as Answer,
    health_client::HealthClient,
    health_server::{Health, HealthServer},
};

use crate::dependency::{Dependency, ms, until};

#[tonic::async_trait]
impl Health for Dependency {
    type WatchStream = BoxStream<'static, Result<Answer, Status>>;

    async fn check(&self, _: Request<Question>) -> Result<Response<Answer>, Status> {
        self.clone().work().await;
        Err(Status::resource_exhausted("the backend's own"))
    }

    /// A message, then work, then an error in the trailers.
    async fn watch(&self, _: Request<Question>) -> Result<Response<Self::WatchStream>, Status> {
        let first = futures_util::stream::iter([Ok(Answer::default())]);
        let last = futures_util::stream::once(self.clone().work());
        Ok(Response::new(first.chain(last.map(|()| Err(Status::aborted("over")))).boxed()))
    }
}

async fn connect(gate: &Gate, dependency: &Dependency) -> HealthClient<Channel> {
    let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap();
    let url = format!("http://{}", incoming.local_addr().unwrap());
    let mut server = Server::builder().layer(GateLayer::new(gate.clone()));
    let routes = server.add_service(HealthServer::new(dependency.clone()));
    tokio::spawn(routes.serve_with_incoming(incoming));
    HealthClient::new(Channel::from_shared(url).unwrap().connect().await.unwrap())
}

#[tokio::test]
async fn calls_on_one_channel_run_wait_or_are_refused_at_once() {
    let gate = Gate::builder("api").limit(2).queue(3).build().unwrap();
    let dependency = Dependency::new();
    let client = connect(&gate, &dependency).await;

    let check = async |mut client: HealthClient<_>| client.check(Question::default()).await;
    let mut calls: JoinSet<_> = (0..20).map(|_| check(client.clone())).collect();
    for _ in 0..15 {
        let refused: Status = calls.join_next().await.unwrap().unwrap().unwrap_err();
        assert_eq!(refused.code(), Code::ResourceExhausted);
        assert!(refused.message().starts_with("gate \"api\" refused the call"));
        assert_eq!(refused.metadata().get("tidegate-reason").unwrap(), "queue_full");
        assert!(refused.metadata().contains_key("grpc-retry-pushback-ms"));
    }
    assert_eq!((dependency.counts().running, gate.stats().queued), (2, 3));

    dependency.let_go(5);
    for answer in calls.join_all().await {
        assert!(!answer.unwrap_err().metadata().contains_key("tidegate-reason"));
    }
    assert_eq!((dependency.counts().peak, gate.stats().in_flight), (2, 0));
}

#[tokio::test]
async fn the_permit_lasts_until_the_trailers() {
    let (gate, dependency) = (Gate::new(1), Dependency::new());
    let mut client = connect(&gate, &dependency).await;
    let mut messages = client.watch(Question::default()).await.unwrap().into_inner();
    assert!(messages.message().await.unwrap().is_some());
    assert_eq!(gate.stats().in_flight, 1);

    dependency.let_go(1);
    assert_eq!(messages.message().await.unwrap_err().code(), Code::Aborted);
    assert_eq!((gate.stats().in_flight, gate.stats().abandoned), (0, 0));
}

#[tokio::test]
async fn a_call_past_its_deadline_keeps_its_slot() {
    let (gate, dependency) = (Gate::new(1), Dependency::new());
    let mut client = connect(&gate, &dependency).await;
    let mut question = Request::new(Question::default());
    question.set_timeout(ms(500));
    client.check(question).await.unwrap_err();

    until(|| gate.stats().abandoned == 1).await;
    assert_eq!((gate.stats().in_flight, dependency.counts().running), (1, 1));
    dependency.let_go(1);
    gate.idle().await;
}

#[tokio::test]
async fn a_closed_gate_is_unavailable() {
    let gate = Gate::new(1);
    let mut client = connect(&gate, &Dependency::new()).await;
    gate.close();
    assert_eq!(client.check(Question::default()).await.unwrap_err().code(), Code::Unavailable);
}
