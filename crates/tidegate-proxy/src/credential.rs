//! Finding the part of a credential that is the same in all of one caller's calls.
//!
//! Nothing here is verified. That is the upstream's job, and the result is only ever hashed.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use http::{HeaderMap, HeaderName, Request, Uri};
use serde_json::Value;

/// The standard header, then Anthropic's, Azure's and Google's.
const HEADERS: [&str; 4] = ["authorization", "x-api-key", "api-key", "x-goog-api-key"];

/// Google's parameter, then the usual ones of other APIs, and OAuth's.
const QUERY_PARAMETERS: [&str; 4] = ["key", "api_key", "apikey", "access_token"];

/// Where the schemes that sign each call name their signer: AWS and Azure, OAuth 1 (the user, then
/// the application), Digest, HTTP signatures and Hawk.
const SIGNER_PARAMETERS: [&str; 6] =
    ["credential", "oauth_token", "oauth_consumer_key", "username", "keyid", "id"];

/// A header with one of these in its name is taken for a credential.
const CREDENTIAL_WORDS: [&str; 9] =
    ["auth", "cookie", "credential", "key", "pass", "secret", "session", "signature", "token"];

/// Whether a header's name suggests that its value is a secret.
pub fn is_credential(name: &HeaderName) -> bool {
    CREDENTIAL_WORDS.iter().any(|word| name.as_str().contains(word))
}

/// Takes out all that may be the caller's credential, for a server that it was not meant for.
pub(crate) fn remove_all<B>(request: &mut Request<B>) {
    const OF_PROTOCOLS: [&str; 3] = ["idempotency-key", "mcp-session-id", "sec-websocket-key"];
    let is_secret =
        |name: &&HeaderName| is_credential(name) && !OF_PROTOCOLS.contains(&name.as_str());
    for name in request.headers().keys().filter(is_secret).cloned().collect::<Vec<_>>() {
        request.headers_mut().remove(name);
    }
    let Some(query) = request.uri().query() else { return };
    let is_kept = |pair: &&str| {
        let name = pair.split('=').next().unwrap_or(pair).to_ascii_lowercase();
        !QUERY_PARAMETERS.contains(&&*name)
            && !["api-key", "sig"].contains(&&*name)
            && !name.starts_with("x-amz-")
    };
    let kept = query.split('&').filter(is_kept).collect::<Vec<_>>().join("&");
    let target = [request.uri().path(), if kept.is_empty() { "" } else { "?" }, &kept].concat();
    *request.uri_mut() = target.parse().expect("it is what is left of a valid target");
}

/// The lasting part of a call's credential, from its headers or else from its query.
pub(crate) fn find<'a>(uri: &'a Uri, headers: &'a HeaderMap) -> Option<&'a [u8]> {
    in_headers(headers).or_else(|| in_query(uri.query()?).map(str::as_bytes))
}

pub(crate) fn is_standard_header(name: &HeaderName) -> bool {
    HEADERS.contains(&name.as_str())
}

pub(crate) fn in_headers(headers: &HeaderMap) -> Option<&[u8]> {
    // One pass over a request's few names costs less than hashing these four.
    let ranked = headers.iter().filter_map(|(name, value)| {
        Some((HEADERS.iter().position(|known| *known == name.as_str())?, value))
    });
    ranked.min_by_key(|(rank, _)| *rank).map(|(_, value)| lasting_part(value.as_bytes()))
}

/// Leaves out the scheme, so that `Bearer x`, `bearer  x` and `X-Api-Key: x` are one caller.
fn lasting_part(credential: &[u8]) -> &[u8] {
    let (scheme, rest) = split_scheme(credential);
    let is = |name: &str| scheme.eq_ignore_ascii_case(name.as_bytes());
    if scheme.is_empty() || is("bearer") || is("basic") {
        rest
    } else if is("aws") || is("sharedkey") || is("sharedkeylite") {
        // These are written `ACCOUNT:SIGNATURE`.
        before(b':', rest)
    } else {
        SIGNER_PARAMETERS.into_iter().find_map(|name| signer(rest, name)).unwrap_or(rest)
    }
}

/// All of a credential but `Bearer`, which only some APIs' clients put before a key.
pub(crate) fn whole(credential: &[u8]) -> &[u8] {
    let (scheme, rest) = split_scheme(credential);
    if scheme.eq_ignore_ascii_case(b"bearer") { rest } else { credential.trim_ascii() }
}

fn split_scheme(credential: &[u8]) -> (&[u8], &[u8]) {
    let end = credential.iter().position(u8::is_ascii_whitespace).unwrap_or(0);
    (&credential[..end], credential[end..].trim_ascii())
}

fn signer<'a>(parameters: &'a [u8], name: &str) -> Option<&'a [u8]> {
    let value = parameters.split(|byte| matches!(byte, b',' | b'&')).find_map(|parameter| {
        let (given, rest) = parameter.trim_ascii().split_at_checked(name.len())?;
        rest.strip_prefix(b"=").filter(|_| given.eq_ignore_ascii_case(name.as_bytes()))
    })?;
    // AWS follows the key's id with the date, the region and the service.
    Some(if name == "credential" { before(b'/', value) } else { value })
}

fn before(separator: u8, bytes: &[u8]) -> &[u8] {
    bytes.split(|byte| *byte == separator).next().unwrap_or(bytes)
}

fn in_query(query: &str) -> Option<&str> {
    query.split('&').find_map(|pair| match pair.split_once('=')? {
        (name, value) if QUERY_PARAMETERS.contains(&name) => Some(value),
        // A presigned URL, in which the slashes are mostly escaped.
        ("X-Amz-Credential", value) => value.split(['/', '%']).next(),
        _ => None,
    })
}

/// The claim `name` of a JSON Web Token, as text that no header could hold. A name with dots is
/// looked for as it stands, and then as a path. `None` if there is no such token or claim.
pub(crate) fn claim(token: &[u8], name: &str) -> Option<String> {
    let payload = split_scheme(token).1.split(|byte| *byte == b'.').nth(1)?;
    let payload = BASE64_URL_SAFE_NO_PAD.decode(before(b'=', payload)).ok()?;
    let claims: Value = serde_json::from_slice(&payload).ok()?;
    let nested = || name.split('.').try_fold(&claims, |object, member| object.get(member));
    let claim = claims.get(name).or_else(nested).filter(|claim| !claim.is_null())?;
    Some(format!("\n{claim}"))
}

/// What [`claim`] gives for a claim that is this text, or the number that it spells.
pub(crate) fn claim_spellings(text: &str) -> impl Iterator<Item = String> + use<> {
    let number = text.parse::<i64>().ok().map(Value::from);
    [Value::from(text)].into_iter().chain(number).map(|claim| format!("\n{claim}"))
}
