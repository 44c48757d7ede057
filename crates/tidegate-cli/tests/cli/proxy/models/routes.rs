//! Which calls are read, and where they go.

use http::Response;
use http_body_util::BodyExt;
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use super::{CHAT, chat, model_api, post};
use crate::harness::{ConfigFile, Dependency, Tidegate, full, send};

#[tokio::test]
async fn a_route_takes_the_models_that_it_names_and_the_fullest_pattern_wins() {
    let api = model_api(|_| Response::builder()).await;
    let route = |gate, models| {
        format!(
            "[gates.{gate}]\nlimit = 1\n[[routes]]\nupstream = '{}'\ngate = '{gate}'\n{models}\n",
            api.url()
        )
    };
    let routes = [
        route("rest", "protocol = 'http'"),
        route("large", "models = ['gpt-4o*', 'o3']"),
        route("small", "models = ['gpt-4o-mini*']"),
    ];
    let file = ConfigFile::new(routes.concat());
    let (proxy, address) = file.proxy(&[]).await;
    for model in ["gpt-4o", "O3", "gpt-4o-2024", "gpt-4o-mini", "o3-mini"] {
        assert_eq!(chat(address, "k", model).await.status, 200);
    }
    assert_eq!(send(address, post(CHAT, "k", "not JSON")).await.status, 200);
    for (name, admitted) in [("large", 3), ("small", 1), ("rest", 2)] {
        let gate = proxy.gate(name).await;
        assert_eq!(
            (&gate["admitted"], gate["tokens"].is_null()),
            (&json!(admitted), name == "rest")
        );
    }
    file.reload(&proxy, &routes[1]).await;
    let refused = chat(address, "k", "claude").await;
    assert_eq!(refused.json()["detail"], "no route matches the call and its model");
}

#[tokio::test]
async fn a_pools_model_calls_are_counted_and_go_to_a_member_that_will_run_them() {
    let (full, free) = (
        model_api(|_| Response::builder().status(429)).await,
        model_api(|_| Response::builder()).await,
    );
    let (proxy, address) =
        Tidegate::proxy(&full.url(), &format!("--upstream {} --upstream-limit 1", free.url()))
            .await;
    for _ in 0..4 {
        assert_eq!(chat(address, "k", "a").await.status, 200);
    }
    assert!(!full.seen().paths.is_empty());
    let gate = proxy.until("default", |gate| gate["in_flight"] == 0).await;
    assert_eq!(gate["tokens"]["other"], json!({"input": 120, "output": 48}));
}

#[tokio::test]
async fn protocol_llm_reads_a_call_to_any_path() {
    let api = model_api(|_| Response::builder()).await;
    for (flags, input) in [("--limit 1", json!(null)), ("--limit 1 --protocol llm", json!(30))] {
        let (proxy, address) = Tidegate::proxy(&api.url(), flags).await;
        assert_eq!(send(address, post("/infer", "k", "{}")).await.status, 200);
        let gate = proxy.until("default", |gate| gate["in_flight"] == 0).await;
        assert_eq!(gate["tokens"]["other"]["input"], input);
    }
}

#[tokio::test]
async fn bodies_pass_byte_for_byte_and_one_past_max_bytes_as_a_plain_call() {
    let echo = Dependency::with(|request, _| async move {
        Response::new(full(request.into_body().collect().await.unwrap().to_bytes()))
    })
    .await;
    let (proxy, address) = Tidegate::proxy(&echo.url(), "--limit 1 --max-bytes 1MiB").await;
    let body =
        |words| format!("{{ \"model\" :\"a\",\n\"prompt\": \"{}\"}} ", "\\u00e9 ".repeat(words));
    let chunked = async |body: &str| {
        let mut stream = TcpStream::connect(address).await.unwrap();
        let mut request = format!(
            "POST {CHAT} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nTransfer-Encoding: chunked\r\n\r\n"
        );
        for chunk in
            body.as_bytes().chunks(50_000).map(|it| str::from_utf8(it).unwrap()).chain([""])
        {
            request += &format!("{:x}\r\n{chunk}\r\n", chunk.len());
        }
        stream.write_all(request.as_bytes()).await.unwrap();
        let mut answer = String::new();
        stream.read_to_string(&mut answer).await.unwrap();
        answer
    };
    for (words, is_read) in [(200_000, false), (100_000, true)] {
        let body = body(words);
        assert!(send(address, post(CHAT, "k", &body)).await.body == body);
        assert!(chunked(&body).await.ends_with(&body));
        assert_eq!(proxy.gate("default").await["tokens"].is_object(), is_read);
    }
}

#[tokio::test]
async fn the_queues_bound_holds_over_all_models_and_rejections_take_the_vendors_shape() {
    let api = Dependency::with(|_, call| async move {
        call.hold().await;
        Response::new(full("{}"))
    })
    .await;
    let (proxy, address) = Tidegate::proxy(&api.url(), "--limit 1 --queue 2").await;
    let calls = ["a", "b", "c"].map(|model| tokio::spawn(chat(address, model, model)));
    proxy.until("default", |gate| gate["queued"] == 2).await;

    let mut anthropic = post("/v1/messages", "k", json!({"model": "d"}));
    anthropic.headers_mut().insert("anthropic-version", "2023-06-01".parse().unwrap());
    let error = send(address, anthropic).await.json()["error"].take();
    assert_eq!([&error["type"], &error["code"]], ["overloaded_error", "queue_full"]);
    let error =
        send(address, post("/v1beta/models/e:generateContent", "k", "{}")).await.json()["error"]
            .take();
    assert_eq!((&error["code"], &error["status"]), (&json!(503), &json!("UNAVAILABLE")));
    assert!(error["message"].as_str().unwrap().starts_with("queue_full: "));

    api.release_all();
    for call in calls {
        assert_eq!(call.await.unwrap().status, 200);
    }
    assert_eq!(api.seen().peak, 1);
}
