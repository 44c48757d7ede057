//! Compressed responses. The caller's `Accept-Encoding` reaches the server as it came, since it may
//! be signed, and the gate must still see the answers. So it passes them on decoded.

use std::{io, pin::Pin};

use async_compression::tokio::bufread::{BrotliDecoder, GzipDecoder, ZlibDecoder, ZstdDecoder};
use futures_util::TryStreamExt;
use http::{
    Response,
    header::{CONTENT_ENCODING, CONTENT_LENGTH},
};
use http_body::Body as _;
use http_body_util::BodyExt;
use tokio::io::AsyncRead;
use tokio_util::io::{ReaderStream, StreamReader};

use super::body::{Body, BoxError};

/// Decodes the response as it is read. One in a coding that is not known is left as it is.
pub(super) fn decoded(response: Response<Body>) -> Response<Body> {
    let coding = response.headers().get(CONTENT_ENCODING);
    let Some(coding) = coding.filter(|_| !response.body().is_end_stream()) else { return response };
    let coding = coding.as_bytes().trim_ascii().to_ascii_lowercase();
    let (mut head, body) = response.into_parts();
    let reader = |body: Body| StreamReader::new(body.into_data_stream().map_err(io::Error::other));
    let plain: Pin<Box<dyn AsyncRead + Send>> = match &coding[..] {
        b"gzip" | b"x-gzip" => {
            // Some servers compress each event as a member of its own.
            let mut decoder = GzipDecoder::new(reader(body));
            decoder.multiple_members(true);
            Box::pin(decoder)
        }
        b"zstd" => {
            let mut decoder = ZstdDecoder::new(reader(body));
            decoder.multiple_members(true);
            Box::pin(decoder)
        }
        b"deflate" => Box::pin(ZlibDecoder::new(reader(body))),
        b"br" => Box::pin(BrotliDecoder::new(reader(body))),
        b"identity" => Box::pin(reader(body)),
        _ => return Response::from_parts(head, body),
    };
    head.headers.remove(CONTENT_ENCODING);
    head.headers.remove(CONTENT_LENGTH);
    Response::from_parts(head, Body::from_stream(ReaderStream::new(plain).map_err(own_error)))
}

/// The body's own error, which may say whether the work goes on, or else the decoder's.
fn own_error(error: io::Error) -> BoxError {
    let kind = error.kind();
    error.into_inner().unwrap_or_else(|| io::Error::from(kind).into())
}
