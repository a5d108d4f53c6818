"""Writes a Whisper model of the Hugging Face hub for whisper.cpp: convert_whisper.py MODEL FILE."""

import json
import struct
import sys
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

MAGIC = int.from_bytes(b"ggml")
SIZES = [
    "vocab_size",
    "max_source_positions",
    "d_model",
    "encoder_attention_heads",
    "encoder_layers",
    "max_target_positions",
    "d_model",
    "decoder_attention_heads",
    "decoder_layers",
    "num_mel_bins",
]

# From the hub's names for tensors to OpenAI's, in the order in which they apply.
RENAMES = {
    "model.": "",
    "layers": "blocks",
    "encoder.layer_norm": "encoder.ln_post",
    "decoder.layer_norm": "decoder.ln",
    "final_layer_norm": "mlp_ln",
    "_layer_norm": "_ln",
    "self_attn": "attn",
    "encoder_attn": "cross_attn",
    "q_proj": "query",
    "k_proj": "key",
    "v_proj": "value",
    "out_proj": "out",
    "fc1": "mlp.0",
    "fc2": "mlp.2",
    "embed_positions.weight": "positional_embedding",
    "embed_tokens": "token_embedding",
}


def integers(*values: int) -> bytes:
    return struct.pack(f"<{len(values)}i", *values)


def vocabulary(numbers: dict[str, int]) -> bytes:
    """The hub spells each byte that is not visible in Latin-1 as a character from U+0100 on."""
    hidden = [byte for byte in range(256) if not chr(byte).isprintable() or chr(byte).isspace()]
    spelling = {256 + index: byte for index, byte in enumerate(hidden)}
    tokens = [
        token.translate(spelling).encode("latin-1")
        for token in sorted(numbers, key=numbers.__getitem__)
    ]
    return integers(len(tokens)) + b"".join(integers(len(token)) + token for token in tokens)


def tensor(name: str, values: np.ndarray) -> bytes:
    for old, new in RENAMES.items():
        name = name.replace(old, new)
    is_half = values.ndim > 1 and not name.endswith("positional_embedding")
    if "conv" in name and name.endswith("bias"):
        values = values.reshape(-1, 1)
    header = integers(values.ndim, len(name), is_half, *reversed(values.shape))
    return header + name.encode() + values.astype(np.float16 if is_half else np.float32).tobytes()


def main(model: str, file: str) -> None:
    config, features, numbers = (
        json.loads(Path(hf_hub_download(model, name)).read_bytes())
        for name in ["config.json", "preprocessor_config.json", "vocab.json"]
    )
    filters = np.array(features["mel_filters"], np.float32)
    tensors = load_file(hf_hub_download(model, "model.safetensors"))
    with open(file, "wb") as output:
        output.write(integers(MAGIC, *(config[size] for size in SIZES), True))
        output.write(integers(*filters.shape) + filters.tobytes() + vocabulary(numbers))
        output.writelines(tensor(name, values) for name, values in tensors.items())


if __name__ == "__main__":
    main(*sys.argv[1:])
