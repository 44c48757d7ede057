//! The MCP scanner: where a text is cut changes nothing, and it sees the calls that serde_json sees.
#![no_main]

use serde_json::Value;
use tidegate_mcp::scan::Scanner;

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    let scan = Scanner::scan(text);
    for size in [1, 2, 7, 64] {
        let mut scanner = Scanner::default();
        text.chunks(size).for_each(|piece| scanner.feed(piece));
        assert_eq!(scanner.finish(), scan);
    }

    let (Ok(()), Ok(json)) = (scan.vet(text), serde_json::from_slice::<Value>(text)) else {
        return;
    };
    let values = json.as_array().map_or(std::slice::from_ref(&json), Vec::as_slice);
    assert_eq!(values.len(), scan.messages.len());
    for (value, message) in values.iter().zip(&scan.messages) {
        assert_eq!(serde_json::from_slice::<Value>(&text[message.span.clone()]).unwrap(), *value);
        if message.flaw().is_some() {
            continue;
        }
        assert!(value["method"] != "tools/call" || message.call().is_some(), "a call went unseen");
        if let Some((id, tool)) = message.call() {
            assert_eq!(serde_json::to_value(id).unwrap(), value["id"]);
            assert_eq!(value["params"]["name"], tool);
        }
    }
});
