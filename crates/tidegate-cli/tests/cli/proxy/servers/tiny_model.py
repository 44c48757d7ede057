"""Writes a llama model of random weights, with a token for each letter, to the given path."""

import string
import sys

import gguf
import numpy as np

WIDTH, HIDDEN = 32, 64
SPECIAL = ["<unk>", "<s>", "</s>"]
BYTES = [f"<0x{byte:02X}>" for byte in range(256)]
LETTERS = [*string.ascii_lowercase, "▁"]
TOKENS = SPECIAL + BYTES + LETTERS

model = gguf.GGUFWriter(sys.argv[1], "llama")
model.add_context_length(512)
model.add_embedding_length(WIDTH)
model.add_feed_forward_length(HIDDEN)
model.add_block_count(1)
model.add_head_count(1)
model.add_layer_norm_rms_eps(1e-5)
model.add_tokenizer_model("llama")
model.add_token_list(TOKENS)
model.add_token_scores([0.0] * len(TOKENS))
kind = gguf.TokenType
model.add_token_types(
    [kind.UNKNOWN, kind.CONTROL, kind.CONTROL] + [kind.BYTE] * 256 + [kind.NORMAL] * len(LETTERS)
)

random = np.random.default_rng(7)


def weights(*shape):
    return random.normal(0, 0.02, shape).astype(np.float32)


# Every embedding points one way, and only the letters' outputs point that way too. So the model
# says only letters, and never ends an answer early or breaks a UTF-8 sequence.
output = weights(len(TOKENS), WIDTH)
output[-len(LETTERS) :] += 1
model.add_tensor("token_embd.weight", weights(len(TOKENS), WIDTH) + 1)
model.add_tensor("output.weight", output)
for name in ["output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"]:
    model.add_tensor(f"{name}.weight", np.ones(WIDTH, np.float32))
for name in ["attn_q", "attn_k", "attn_v", "attn_output"]:
    model.add_tensor(f"blk.0.{name}.weight", weights(WIDTH, WIDTH))
for name in ["ffn_gate", "ffn_up"]:
    model.add_tensor(f"blk.0.{name}.weight", weights(HIDDEN, WIDTH))
model.add_tensor("blk.0.ffn_down.weight", weights(WIDTH, HIDDEN))

model.write_header_to_file()
model.write_kv_data_to_file()
model.write_tensors_to_file()
model.close()
