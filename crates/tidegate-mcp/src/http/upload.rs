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

use super::{Body, books::Books};
use crate::{
    LARGEST_MESSAGE,
    reply::Fault,
    scan::{Scan, Scanner},
};

/// What any request may hold, so that control messages pass however many uploads there are.
const ALLOWANCE: usize = 64 << 10;

/// A body that is safe to pass on, as far as its syntax goes.
pub(super) struct Upload {
    pub bytes: Bytes,
    /// It has no messages if the body is not MCP at all.
    pub scan: Scan,
    pub charge: Charge,
}

/// An upload's part of [`Books::uploading`], given back on drop.
pub(super) struct Charge(Arc<Books>, u64);

impl Charge {
    fn grow_to(&mut self, length: usize, most: u64) -> bool {
        let more = length.saturating_sub(ALLOWANCE) as u64 - self.1;
        self.1 += more;
        more == 0 || self.0.uploading.fetch_add(more, Relaxed) + more <= most
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.0.uploading.fetch_sub(self.1, Relaxed);
    }
}

/// Reads `body`, while all uploads together hold at most `max_bytes`.
pub(super) async fn read(
    headers: &HeaderMap,
    mut body: Body,
    books: &Arc<Books>,
    max_bytes: u64,
) -> Result<Upload, (StatusCode, Fault)> {
    let (mut text, mut scanner) = (Vec::new(), Scanner::default());
    let mut charge = Charge(books.clone(), 0);
    loop {
        if (text.len() as u64).saturating_add(body.size_hint().lower()) > LARGEST_MESSAGE as u64 {
            return Err((StatusCode::PAYLOAD_TOO_LARGE, Fault::too_large()));
        }
        let Some(frame) = body.frame().await else { break };
        let cut_short = |_| (StatusCode::BAD_REQUEST, Fault::invalid("its body was cut short"));
        let data = frame.map_err(cut_short)?.into_data().unwrap_or_default();
        if !charge.grow_to(text.len() + data.len(), max_bytes.max(LARGEST_MESSAGE as u64)) {
            let busy = "Tidegate is receiving too many large messages. Send this one again shortly";
            return Err((StatusCode::SERVICE_UNAVAILABLE, Fault::internal(busy.into())));
        }
        scanner.feed(&data);
        text.extend_from_slice(&data);
    }

    if !text.is_empty() && !is_plain_utf8(headers) {
        let fault = Fault::invalid("it must be UTF-8, and not compressed");
        return Err((StatusCode::UNSUPPORTED_MEDIA_TYPE, fault));
    }
    let mut scan = Scan::default();
    if might_be_json(headers, &text) {
        scan = scanner.finish();
        scan.vet(&text).map_err(|fault| (StatusCode::BAD_REQUEST, fault))?;
    }
    text.shrink_to_fit();
    Ok(Upload { bytes: text.into(), scan, charge })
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
