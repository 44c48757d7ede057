//! Decompressing a copy of an answer as it passes.

use std::io::{self, Write};

use brotli_decompressor::DecompressorWriter;
use flate2::write::{MultiGzDecoder, ZlibDecoder};
use http::{HeaderMap, header::CONTENT_ENCODING};

/// Passes what is written to it on to `W`, decompressed.
pub(crate) enum Decoder<W: Write> {
    Plain(W),
    Gzip(Box<MultiGzDecoder<W>>),
    Deflate(Box<ZlibDecoder<W>>),
    Brotli(Box<DecompressorWriter<W>>),
    #[cfg(feature = "zstd")]
    Zstd(Box<zstd::stream::write::Decoder<'static, W>>),
}

impl<W: Write> Decoder<W> {
    /// `None` for a coding that it does not know.
    pub fn new(headers: &HeaderMap, sink: W) -> Option<Self> {
        let Some(coding) = headers.get(CONTENT_ENCODING) else { return Some(Self::Plain(sink)) };
        Some(match coding.as_bytes().trim_ascii().to_ascii_lowercase().as_slice() {
            b"identity" => Self::Plain(sink),
            b"gzip" | b"x-gzip" => Self::Gzip(Box::new(MultiGzDecoder::new(sink))),
            b"deflate" => Self::Deflate(Box::new(ZlibDecoder::new(sink))),
            b"br" => Self::Brotli(Box::new(DecompressorWriter::new(sink, 4096))),
            #[cfg(feature = "zstd")]
            b"zstd" => {
                let mut decoder = zstd::stream::write::Decoder::new(sink).ok()?;
                // The 8 MiB that RFC 9659 allows in HTTP.
                decoder.window_log_max(23).ok()?;
                Self::Zstd(Box::new(decoder))
            }
            _ => return None,
        })
    }

    /// Leaves nothing in its own buffer.
    pub fn feed(&mut self, bytes: &[u8]) -> io::Result<()> {
        let writer: &mut dyn Write = match self {
            Self::Plain(sink) => return sink.write_all(bytes),
            Self::Gzip(decoder) => decoder,
            Self::Deflate(decoder) => decoder,
            Self::Brotli(decoder) => decoder,
            #[cfg(feature = "zstd")]
            Self::Zstd(decoder) => decoder,
        };
        writer.write_all(bytes)?;
        writer.flush()
    }

    pub fn sink(&self) -> &W {
        match self {
            Self::Plain(sink) => sink,
            Self::Gzip(decoder) => decoder.get_ref(),
            Self::Deflate(decoder) => decoder.get_ref(),
            Self::Brotli(decoder) => decoder.get_ref(),
            #[cfg(feature = "zstd")]
            Self::Zstd(decoder) => decoder.get_ref(),
        }
    }
}
