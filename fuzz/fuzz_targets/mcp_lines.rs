//! MCP's framing: a stream gives the same lines however it is read, and only short ones are kept.
#![no_main]

use bytes::BufMut;
use tidegate_mcp::{scan::Scanner, stdio::lines::Lines};

const LONGEST: usize = 100;

libfuzzer_sys::fuzz_target!(|stream: &[u8]| {
    let sent: Vec<_> = stream.split_inclusive(|byte| *byte == b'\n').collect();
    for size in [1, 13, 4096] {
        let (mut lines, mut found) = (Lines::new(LONGEST), Vec::new());
        for piece in stream.chunks(size) {
            lines.space().put_slice(piece);
            found.extend(std::iter::from_fn(|| lines.next_line()));
            assert!(lines.held() <= LONGEST);
        }
        lines.end();
        found.extend(lines.next_line());

        assert_eq!(found.len(), sent.len());
        for (line, sent) in found.iter().zip(&sent) {
            let text = sent.strip_suffix(b"\n").unwrap_or(sent);
            let kept = (text.len() <= LONGEST).then(|| [text, b"\n"].concat());
            assert_eq!(line.bytes.as_deref(), kept.as_deref());
            assert_eq!(line.scan, Scanner::scan(text));
        }
    }
});
