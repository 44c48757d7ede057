//! The wire form of a rejection.

use http::StatusCode;
use serde_json::{Value, json};
use tidegate::{Builder, Gate, Policy, Rate, Rejected};
use tidegate_http::Wire;

use crate::dependency::headers;

fn shedding(name: &str) -> Builder {
    Gate::builder(name).limit(2).policy(Policy::Shed)
}

/// The second of two calls for one key.
fn second_call(gate: Builder, weight: usize) -> Rejected {
    let gate = gate.build().unwrap();
    let call = || gate.request().key("a").weight(weight).try_acquire();
    let _first = call();
    call().unwrap_err()
}

#[test]
fn a_problem_says_who_refused_why_and_when_to_come_back() {
    let rejected = second_call(shedding("llm"), 2);
    let millis = rejected.retry_after().unwrap().as_millis() as u64;
    let response = Wire::Http.rejection(&rejected);
    assert_eq!(
        *response.headers(),
        headers(&[
            ("content-type", "application/problem+json"),
            ("tidegate-reason", "full"),
            ("retry-after", &millis.div_ceil(1000).to_string()),
            ("retry-after-ms", &millis.to_string()),
        ])
    );
    assert_eq!(
        serde_json::from_slice::<Value>(response.body()).unwrap(),
        json!({
            "type": "about:blank", "title": "Service Unavailable", "status": 503,
            "detail": "gate \"llm\" refused the call: every slot is in use (limit 2 per process, policy shed)",
            "gate": "llm", "reason": "full", "limit": 2,
            "policy": "shed", "scope": "process", "retry_after_ms": millis,
            "error": {
                "message": "full: gate \"llm\" refused the call: every slot is in use (limit 2 per process, policy shed)",
                "type": "tidegate", "code": "full",
            },
        })
    );
}

#[test]
fn each_reason_has_its_status_and_code() {
    let closed = Gate::new(1);
    closed.close();
    let late = Gate::new(1).request().timeout(std::time::Duration::ZERO).try_acquire();
    for (rejected, reason, status, code, hinted) in [
        (second_call(shedding("g"), 2), "full", 503, "8", true),
        (second_call(shedding("g").rate(Rate::per_hour(1)), 1), "rate_limited", 429, "8", true),
        (second_call(shedding("g").key_limit(1), 1), "key_limit", 429, "8", true),
        (second_call(shedding("g"), 3), "too_large", 413, "8", false),
        (closed.try_acquire().unwrap_err(), "closed", 503, "14", false),
        (late.unwrap_err(), "deadline", 503, "4", false),
    ] {
        let (http, grpc) = (Wire::Http.rejection(&rejected), Wire::Grpc.rejection(&rejected));
        assert_eq!(http.status(), status, "{reason}");
        assert_eq!(http.headers()["tidegate-reason"], reason);
        assert_eq!(http.headers().contains_key("retry-after"), hinted, "{reason}");

        assert!(grpc.status() == 200 && grpc.body().is_empty());
        assert_eq!(grpc.headers()["grpc-status"], code, "{reason}");
        let pushback = grpc.headers().get("grpc-retry-pushback-ms");
        match reason {
            "too_large" => assert_eq!(pushback.unwrap(), "-1"),
            _ => assert_eq!(pushback, http.headers().get("retry-after-ms")),
        }
    }
}

#[test]
fn ollamas_clients_get_the_error_as_a_string_and_others_as_an_object() {
    let rejected = second_call(shedding("g"), 2);
    for (path, agent, at) in [
        ("/v1/chat/completions", "OpenAI/Python 3.77.0", "/error/message"),
        ("/api/show", "ollama/0.24.0 (amd64 linux) Go/go1.26", "/error"),
        ("/api/chat", "curl/8", "/error"),
    ] {
        let wire = Wire::for_request(&path.parse().unwrap(), &headers(&[("user-agent", agent)]));
        for (response, start) in [
            (wire.rejection(&rejected), "full: gate \"g\" refused"),
            (wire.error(StatusCode::BAD_GATEWAY, "it is down"), "it is down"),
        ] {
            let body: Value = serde_json::from_slice(response.body()).unwrap();
            assert!(body.pointer(at).unwrap().as_str().unwrap().starts_with(start), "{body}");
        }
    }
}

#[test]
fn a_gates_name_stays_text() {
    let name = "a\"b\r\nx: 100% é";
    let rejected = second_call(shedding(name), 2);
    let problem: Value = serde_json::from_slice(Wire::Http.rejection(&rejected).body()).unwrap();
    assert_eq!(problem["gate"], name);
    let status = tonic::Status::from_header_map(Wire::Grpc.rejection(&rejected).headers()).unwrap();
    assert_eq!(status.message(), rejected.to_string());
}

#[test]
fn the_content_type_picks_the_form() {
    for (content_type, wire) in [
        ("application/json", Wire::Http),
        ("application/grpcish", Wire::Http),
        ("application/grpc", Wire::Grpc),
        ("application/grpc+proto", Wire::Grpc),
        ("application/grpc-web-text", Wire::GrpcWeb),
    ] {
        assert_eq!(Wire::of(&headers(&[("content-type", content_type)])), wire);
    }
    let error = Wire::GrpcWeb.error(StatusCode::BAD_GATEWAY, "down");
    assert_eq!(error.headers()["content-type"], "application/grpc-web");
    assert_eq!(error.headers()["grpc-status"], "14");
}

#[test]
fn each_of_a_run_of_rejections_has_its_own_facts_and_hint() {
    let gates = ["a", "b \"quoted\""].map(|name| Gate::builder(name).limit(1).build().unwrap());
    let _held = gates.each_ref().map(|gate| gate.try_acquire().unwrap());
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..200 {
        let request = gates[random.usize(..2)].request().weight(random.usize(1..=2));
        let (rejected, wire) =
            (request.try_acquire().unwrap_err(), [Wire::Http, Wire::Ollama][random.usize(..2)]);
        let mut body: serde_json::Value =
            serde_json::from_slice(wire.rejection(&rejected).body()).unwrap();
        let error = body.as_object_mut().unwrap().remove("error").unwrap();
        assert_eq!(error.is_string(), wire == Wire::Ollama);
        assert_eq!(body, serde_json::json!(tidegate_http::Problem::from(&rejected)));
    }
}
