"""The demo's model when nothing can be downloaded: configs and a tokenizer, with no weights."""

import json
from pathlib import Path

END = "<|end|>"


def tokenizer(words: list[str]) -> dict[str, object]:
    """Whole words are tokens, and anything else falls back to its bytes."""
    tokens = [END, *(f"<0x{byte:02X}>" for byte in range(256)), *(f"▁{word}" for word in words)]
    spaces = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always"}
    return {
        "added_tokens": [{"id": 0, "content": END, "special": True}],
        "pre_tokenizer": spaces,
        "decoder": {"type": "Sequence", "decoders": [{"type": "ByteFallback"}, spaces]},
        "model": {
            "type": "BPE",
            "byte_fallback": True,
            "ignore_merges": True,
            "vocab": {token: index for index, token in enumerate(tokens)},
            "merges": [],
        },
    }


def write_offline_model(folder: Path, words: list[str]) -> list[str]:
    """Returns the settings that train it."""
    files = {
        "encoder/config.json": {
            "model_type": "whisper",
            "num_mel_bins": 80,
            "d_model": 96,
            "encoder_layers": 2,
            "encoder_attention_heads": 4,
            "encoder_ffn_dim": 256,
            "max_source_positions": 1500,
        },
        "decoder/config.json": {
            "model_type": "llama",
            "vocab_size": 257 + len(words),
            "hidden_size": 128,
            "intermediate_size": 256,
            "num_hidden_layers": 2,
            "num_attention_heads": 4,
            "eos_token_id": 0,
        },
        "decoder/tokenizer.json": tokenizer(words),
    }
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(json.dumps(content))
    return [
        f"model.encoder={folder / 'encoder'}",
        f"model.decoder={folder / 'decoder'}",
        "model.allow_missing=encoder,decoder",
        "model.prompt={audio}\n",
        "model.freeze=[]",
        "model.projector.hidden=256",
        "data.shuffle=true",
        "lora.rank=0",
        "train.epochs=10",
        "train.log_every=200",
    ]
