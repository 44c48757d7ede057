//! Reading a request's body. Only the body tells a call from any other message: before 2026-07-28
//! nothing checks the `Mcp-Method` header.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use bytes::Bytes;
use http::{
    HeaderMap, StatusCode,
    header::{CONTENT_ENCODING, CONTENT_TYPE},
};
use http_body::Body as _;
use http_body_util::BodyExt;

use super::{body::Body, sessions::Sessions};
use crate::{
    message::{LARGEST_MESSAGE, Message},
    reply::Fault,
    scan::{Scan, Scanner},
};

/// A body up to this size may use a second allowance of `max_bytes`, so that control messages pass
/// however many large uploads there are.
const SMALL: u64 = 64 << 10;

/// A body that is safe to pass on, as far as its syntax goes.
pub(super) struct RequestBody {
    pub bytes: Bytes,
    /// It has no messages if the body is not MCP at all.
    pub scan: Scan,
    pub charge: UploadCharge,
}

/// A body's part of [`Sessions::uploading`], given back on drop.
pub(super) struct UploadCharge {
    sessions: Arc<Sessions>,
    bytes: u64,
}

impl UploadCharge {
    fn add(&mut self, more: usize, max_bytes: u64) -> Result<(), (StatusCode, Fault)> {
        self.bytes += more as u64;
        let total = self.sessions.uploading.fetch_add(more as u64, Relaxed) + more as u64;
        // The largest message must fit, with its outline.
        let most = max_bytes.max(LARGEST_MESSAGE as u64 + SMALL);
        if total <= if self.bytes <= SMALL { most.saturating_mul(2) } else { most } {
            return Ok(());
        }
        let busy = "Tidegate is receiving too many messages at once. Send this one again shortly";
        Err((StatusCode::SERVICE_UNAVAILABLE, Fault::internal(busy.into())))
    }
}

impl Drop for UploadCharge {
    fn drop(&mut self) {
        self.sessions.uploading.fetch_sub(self.bytes, Relaxed);
    }
}

/// Reads `body`, while all uploads together are bounded by `max_bytes`.
pub(super) async fn read(
    headers: &HeaderMap,
    mut body: Body,
    sessions: &Arc<Sessions>,
    max_bytes: u64,
) -> Result<RequestBody, (StatusCode, Fault)> {
    let (mut text, mut charge) =
        (Vec::new(), UploadCharge { sessions: sessions.clone(), bytes: 0 });
    loop {
        if (text.len() as u64).saturating_add(body.size_hint().lower()) > LARGEST_MESSAGE as u64 {
            return Err((StatusCode::PAYLOAD_TOO_LARGE, Fault::too_large()));
        }
        let Some(frame) = body.frame().await else { break };
        let cut_short = |_| (StatusCode::BAD_REQUEST, Fault::invalid("its body was cut short"));
        let data = frame.map_err(cut_short)?.into_data().unwrap_or_default();
        charge.add(data.len(), max_bytes)?;
        text.extend_from_slice(&data);
    }

    if !text.is_empty() && !is_plain_utf8(headers) {
        let fault = Fault::invalid("it must be UTF-8, and not compressed");
        return Err((StatusCode::UNSUPPORTED_MEDIA_TYPE, fault));
    }
    // Only a whole body is scanned: the outlines of a batch can be a hundred times its size.
    let mut scan = Scan::default();
    if might_be_json(headers, &text) {
        scan = Scanner::scan(&text);
        scan.vet(&text).map_err(|fault| (StatusCode::BAD_REQUEST, fault))?;
        charge.add(scan.messages.capacity() * size_of::<Message>(), max_bytes)?;
    }
    text.shrink_to_fit();
    Ok(RequestBody { bytes: text.into(), scan, charge })
}

fn values<'a>(headers: &'a HeaderMap, name: http::HeaderName) -> impl Iterator<Item = String> + 'a {
    let values = headers.get_all(name).into_iter();
    values.map(|value| String::from_utf8_lossy(value.as_bytes()).to_ascii_lowercase())
}

/// Express inflates a body, and decodes it even from UTF-7, where `tools+AC8-call` is a call.
fn is_plain_utf8(headers: &HeaderMap) -> bool {
    let is_foreign = |parameter: &str| match parameter.split_once('=') {
        Some((name, charset)) if name.contains("charset") => {
            !["utf-8", "utf8", "us-ascii", "iso-8859-1"].contains(&charset.trim_matches([' ', '"']))
        }
        _ => false,
    };
    values(headers, CONTENT_ENCODING).all(|coding| coding == "identity")
        && !values(headers, CONTENT_TYPE).any(|kind| kind.split(';').any(is_foreign))
}

/// The forms of a server's OAuth endpoints often share its route.
fn might_be_json(headers: &HeaderMap, text: &[u8]) -> bool {
    let says_so = || values(headers, CONTENT_TYPE).any(|kind| kind.contains("json"));
    text.contains(&b'{') || (!text.is_empty() && says_so())
}
