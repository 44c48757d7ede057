use http::Method;
use serde_json::json;
use tidegate_llm::{Api, Endpoint, Recognition};

use crate::{headers, read};

#[test]
fn each_api_is_known_by_its_path_and_says_its_model_and_cap() {
    let azure = "/openai/deployments/prod/chat/completions";
    let gemini = "/v1beta/models/gemini-2.5-pro:streamGenerateContent";
    for (path, body, api, model, cap) in [
        (
            "/v1/chat/completions",
            json!({"model": "a", "max_tokens": 7, "n": 3}),
            Api::OpenAi,
            "a",
            Some(21),
        ),
        ("/v1/chat/completions/", json!({"max_completion_tokens": 9}), Api::OpenAi, "", Some(9)),
        ("/v1/responses", json!({"model": "a", "max_output_tokens": null}), Api::OpenAi, "a", None),
        ("/v1/embeddings", json!({"model": "a"}), Api::OpenAi, "a", Some(0)),
        (azure, json!({"model": "a", "max_tokens": 5, "best_of": 2}), Api::Azure, "prod", Some(10)),
        ("/v1/messages", json!({"model": "a", "max_tokens": 64}), Api::Anthropic, "a", Some(64)),
        (
            gemini,
            json!({"generationConfig": {"maxOutputTokens": 8}}),
            Api::Gemini,
            "gemini-2.5-pro",
            Some(8),
        ),
        (
            "/api/chat",
            json!({"model": "a", "options": {"num_predict": 4}}),
            Api::Ollama,
            "a",
            Some(4),
        ),
        (
            "/api/generate",
            json!({"Model": "a", "options": {"num_predict": -1}}),
            Api::Ollama,
            "a",
            None,
        ),
    ] {
        let prompt = read(path, body).expect(path);
        assert_eq!((prompt.api, &*prompt.model, prompt.output_cap), (api, model, cap), "{path}");
    }
}

#[test]
fn what_only_looks_like_a_model_call_is_not_one() {
    for (path, body) in [
        ("/surveys/7/responses", r#"{"answer": "yes"}"#),
        ("/api/chat", r#"{"car": {"model": "T"}}"#),
        ("/v1/messages/count_tokens", r#"{"model": "a"}"#),
        ("/v1beta/models/a:countTokens", "{}"),
        ("/v1/chat/completions", r#"{"model": "a", "messages": [{"#),
        ("/v1/chat/completions", r#"[{"model": "a"}]"#),
        ("/v1/chat/completions", r#"{"model": "a"}{"model": "b"}"#),
        ("/v1/chat/completions", "model=a"),
    ] {
        assert_eq!(read(path, body), None, "{path} {body}");
    }
    let is_read = |method, path, pairs, recognition| {
        Endpoint::of(&method, path, &headers(pairs), recognition).is_some()
    };
    let chat = "/v1/chat/completions";
    assert!(!is_read(Method::GET, chat, &[], Recognition::Always));
    assert!(!is_read(Method::POST, chat, &[], Recognition::Never));
    assert!(!is_read(Method::POST, chat, &[("content-encoding", "gzip")], Recognition::ByPath));
    assert!(is_read(Method::POST, "/infer", &[], Recognition::Always));
    assert!(!is_read(
        Method::POST,
        "/a",
        &[("content-type", "application/grpc")],
        Recognition::Always
    ));
}

#[test]
fn members_count_only_in_their_own_place() {
    let body = json!({
        "messages": [{"model": "inner", "max_tokens": 9, "content": "\"model\": \"quoted\\"}],
        "model": "org/outer",
        "tools": [{"parameters": {"n": 100, "a": {"b": {"c": {"model": "deep"}}}}}],
    });
    let prompt = read("/v1/chat/completions", body.to_string().replace('/', "\\/")).unwrap();
    assert_eq!((&*prompt.model, prompt.output_cap), ("org/outer", None));
}

#[test]
fn base64_is_not_text_in_any_api() {
    let (image, words) = ("QUJD".repeat(50_000), "low tide ".repeat(100));
    for (path, part) in [
        (
            "/v1/chat/completions",
            json!({"image_url": {"url": format!("data:image/png;base64,{image}")}}),
        ),
        ("/v1/messages", json!({"source": {"data": image}})),
        ("/v1beta/models/a:generateContent", json!({"inlineData": {"data": image}})),
        ("/api/chat", json!({"images": [image]})),
    ] {
        let prompt = read(path, json!({"model": "a", "parts": [part, {"data": words}]})).unwrap();
        assert_eq!((prompt.text_bytes, prompt.attachments), (900, 1), "{path}");
    }
}

#[test]
fn text_is_measured_alike_however_it_is_escaped() {
    let length = |text: &str| {
        read("/v1/completions", format!(r#"{{"prompt": "{text}"}}"#)).unwrap().text_bytes
    };
    assert_eq!(length(&"潮\\n".repeat(100)), 400);
    assert_eq!(length(&"\\u6f6e\\n".repeat(100)), 400);
    assert_eq!(
        read("/v1/embeddings", json!({"model": "a", "input": [[1, 2], [3]]})).unwrap().token_ids,
        3
    );
}

#[test]
fn what_a_caller_states_is_bounded() {
    let body = format!(
        r#"{{"model": "{}", "max_tokens": {1}, "n": {1}}}"#,
        "é".repeat(5000),
        "9".repeat(40)
    );
    let prompt = read("/v1/chat/completions", body).unwrap();
    assert_eq!((prompt.model.len(), prompt.output_cap), (256, Some(1 << 31)));
    let deep = format!("{}1{}", r#"{"a":"#.repeat(100_000), "}".repeat(100_000));
    assert!(read("/v1/chat/completions", deep).is_some());
}
