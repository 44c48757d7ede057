//! Which model API a request is for, by its path and headers.

use http::{
    HeaderMap, Method,
    header::{CONTENT_ENCODING, CONTENT_TYPE, USER_AGENT},
};

/// The calls of Ollama's own API. Its `/v1` follows OpenAI's.
const OLLAMA_PATHS: [&str; 4] = ["/api/chat", "/api/generate", "/api/embed", "/api/embeddings"];
const OPENAI_PATHS: [&str; 3] = ["/completions", "/responses", "/embeddings"];
/// No other API has these, so a call to one need not name a model. llama.cpp's need not.
const UNMISTAKABLE_PATHS: [&str; 2] = ["/chat/completions", "/v1/completions"];
const GEMINI_METHODS: [&str; 4] =
    ["generateContent", "streamGenerateContent", "embedContent", "batchEmbedContents"];
/// These take a whole prompt, and charge nothing for it.
const COUNTING_PATHS: [&str; 3] = ["/count_tokens", ":countTokens", "/input_tokens"];

/// A vendor's API, which other servers may follow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Api {
    /// Chat, completions, responses and embeddings, also as vLLM and llama.cpp serve them.
    OpenAi,
    /// The same at an Azure deployment.
    Azure,
    /// Messages.
    Anthropic,
    /// `generateContent` and its kin.
    Gemini,
    /// Ollama's own.
    Ollama,
}

impl Api {
    /// The API whose form of error a request's client reads, if that is not OpenAI's.
    pub fn of_client(path: &str, headers: &HeaderMap) -> Option<Self> {
        // One pass over a request's few names costs less than hashing these.
        let by_header = headers.iter().find_map(|(name, value)| match name.as_str() {
            "anthropic-version" => Some(Self::Anthropic),
            "x-goog-api-client" | "x-goog-api-key" => Some(Self::Gemini),
            _ if name == USER_AGENT && value.as_bytes().starts_with(b"ollama") => {
                Some(Self::Ollama)
            }
            _ => None,
        });
        (by_header.or_else(|| ends_with_any(path, &OLLAMA_PATHS).then_some(Self::Ollama)))
            .or_else(|| gemini_model(path).map(|_| Self::Gemini))
    }
}

/// Which requests are taken for model calls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Recognition {
    /// The POSTs to the APIs' well-known paths.
    #[default]
    ByPath,
    /// Every POST of a JSON object.
    Always,
    /// None.
    Never,
}

/// A request that is a model call if its body [reads](Self::read) as one.
#[derive(Clone, Debug)]
pub struct Endpoint {
    pub(crate) api: Api,
    pub(crate) model_in_path: Option<String>,
    /// Whether it is a model call even if it names no model. Any app may have an `/api/chat`.
    pub(crate) is_certain: bool,
    pub(crate) is_embedding: bool,
}

impl Endpoint {
    /// `None` if the request is no model call, or has a body that cannot be read as it stands.
    pub fn of(
        method: &Method,
        path: &str,
        headers: &HeaderMap,
        recognition: Recognition,
    ) -> Option<Self> {
        if method != Method::POST || recognition == Recognition::Never {
            return None;
        }
        let (path, insists) = (path.trim_end_matches('/'), recognition == Recognition::Always);
        let is_anthropic = || headers.contains_key("anthropic-version");
        let (api, model_in_path) = if let Some(model) = gemini_model(path) {
            (Api::Gemini, Some(model))
        } else if ends_with_any(path, &OLLAMA_PATHS) {
            (Api::Ollama, None)
        } else if ends_with_any(path, &OPENAI_PATHS) {
            let deployment = path.split_once("/deployments/").and_then(|it| it.1.split('/').next());
            let is_azure = deployment.is_some() || headers.contains_key("api-key");
            (if is_azure { Api::Azure } else { Api::OpenAi }, deployment)
        } else if path.ends_with("/v1/messages") || (path.ends_with("/messages") && is_anthropic())
        {
            (Api::Anthropic, None)
        } else if insists && !ends_with_any(path, &COUNTING_PATHS) {
            (if is_anthropic() { Api::Anthropic } else { Api::OpenAi }, None)
        } else {
            return None;
        };
        // These may be large, or may not end until they have been answered.
        let content_type = headers.get(CONTENT_TYPE).map_or(&[][..], |it| it.as_bytes());
        if headers.get(CONTENT_ENCODING).is_some_and(|coding| coding != "identity")
            || [&b"application/grpc"[..], b"multipart/"]
                .iter()
                .any(|it| content_type.starts_with(it))
        {
            return None;
        }
        let last_part = path.rsplit(['/', ':']).next().unwrap_or(path);
        Some(Self {
            api,
            is_certain: insists || ends_with_any(path, &UNMISTAKABLE_PATHS),
            is_embedding: last_part.starts_with("embed") || last_part.starts_with("batchEmbed"),
            model_in_path: model_in_path.map(String::from),
        })
    }
}

fn ends_with_any(path: &str, endings: &[&str]) -> bool {
    endings.iter().any(|ending| path.ends_with(ending))
}

/// The model in `…/models/MODEL:generateContent`.
fn gemini_model(path: &str) -> Option<&str> {
    let (resource, method) = path.rsplit_once(':')?;
    resource.rsplit('/').next().filter(|_| GEMINI_METHODS.contains(&method))
}
