use std::io::Write;

use flate2::{
    Compression,
    write::{GzEncoder, ZlibEncoder},
};
use tidegate_llm::UsageReader;

use crate::headers;

type Counts = (Option<u64>, Option<u64>);

fn counts(coding: &str, pieces: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Counts {
    let mut reader = UsageReader::new(&headers(&[("content-encoding", coding)]));
    pieces.into_iter().for_each(|piece| reader.feed(piece.as_ref()));
    (reader.usage().input, reader.usage().output)
}

/// Each reports 30 tokens of input and 12 of output.
const ANSWERS: [&str; 8] = [
    r#"{"choices": [{"message": {"content": "\"usage\": {\"prompt_tokens\": 1} \\"}}],
        "usage": {"prompt_tokens": 30, "completion_tokens": 12, "prompt_tokens_details": {"cached_tokens": 8}}}"#,
    "data: {\"choices\":[{\"delta\":{\"content\":\"}\"}}],\"usage\":null}\n\n: it's a comment\n\n\
     data: {\"choices\":[],\"usage\":{\"prompt_tokens\":30,\"completion_tokens\":12}}\n\ndata: [DONE]\n\n",
    r#"event: response.completed
data: {"response":{"usage":{"input_tokens":30,"output_tokens":12},"tool_usage":{"input_tokens":0},"top_p":1.5e-3}}
"#,
    r#"{"usage":{"input_tokens":20,"cache_creation_input_tokens":10,"cache_read_input_tokens":900,"output_tokens":12},
        "content":[{"input":{"usage":{"input_tokens":999999},"eval_count":7}}]}"#,
    r#"data: {"type":"message_start","message":{"usage":{"input_tokens":30,"output_tokens":1}}}

data: {"type":"message_delta","usage":{"input_tokens":null,"output_tokens":12}}
"#,
    r#"[{"usageMetadata": {"promptTokenCount": 30}}
,{"usageMetadata": {"promptTokenCount": 30, "candidatesTokenCount": 5, "thoughtsTokenCount": 7}}]"#,
    "{\"response\":\"a\",\"done\":false}\n{\"done\":true,\"context\":[1,2],\"prompt_eval_count\":30,\"eval_count\":12}\n",
    r#"{"data":[{"embedding":[-0.5,1e9]}],"usage" : {"prompt_tokens" :30 ,"completion_tokens":12.0}}"#,
];

#[test]
fn every_apis_usage_is_read_wherever_the_answer_is_cut() {
    for answer in ANSWERS.map(str::as_bytes) {
        for at in 0..answer.len() {
            assert_eq!(
                counts("identity", [&answer[..at], &answer[at..]]),
                (Some(30), Some(12)),
                "{at}"
            );
        }
        assert_eq!(counts("identity", answer.chunks(1)), (Some(30), Some(12)));
    }
}

#[test]
fn compressed_answers_are_read_as_they_come() {
    for answer in ANSWERS.map(str::as_bytes) {
        let mut gzip = GzEncoder::new(Vec::new(), Compression::default());
        let mut deflate = ZlibEncoder::new(Vec::new(), Compression::default());
        gzip.write_all(answer).and(deflate.write_all(answer)).unwrap();
        // One uncompressed meta-block and an empty last one, by RFC 7932.
        let header = ((answer.len() as u32 - 1) << 4 | 1 << 20).to_le_bytes();
        let brotli = [&header[..3], answer, &[3]].concat();
        let (gzip, deflate) = (gzip.finish().unwrap(), deflate.finish().unwrap());
        for (coding, bytes) in [("GZIP", gzip), ("deflate", deflate), ("br", brotli)] {
            assert_eq!(counts(coding, bytes.chunks(7)), (Some(30), Some(12)), "{coding}");
        }
    }
}

#[test]
#[cfg(feature = "zstd")]
fn so_is_zstd() {
    let bytes = zstd::encode_all(ANSWERS[1].as_bytes(), 3).unwrap();
    assert_eq!(counts("zstd", bytes.chunks(7)), (Some(30), Some(12)));
}

#[test]
fn what_cannot_be_read_reports_nothing() {
    assert_eq!(counts("gzip", [ANSWERS[0]]), (None, None));
    assert_eq!(counts("compress", [ANSWERS[0]]), (None, None));
}

#[test]
fn no_jumble_of_json_panics_or_depends_on_where_it_is_cut() {
    let words =
        ["{", "}", "\"", "\\", ":", ",", "7", "-", "\"usage\":{", "\"input_tokens\":", "[", "\n"];
    let mut random = fastrand::Rng::with_seed(16);
    for _ in 0..2000 {
        let text: String = (0..40).map(|_| random.choice(words).unwrap()).collect();
        let in_pieces = counts("identity", text.as_bytes().chunks(random.usize(1..9)));
        assert_eq!(in_pieces, counts("identity", [&text]), "{text}");
        crate::read("/v1/completions", text);
    }
}
