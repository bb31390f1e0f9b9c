"""Qwen3-ASR in given shapes, from transformers' own classes: all its files but the weights."""

import json
from pathlib import Path
from typing import Any

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

SENTENCES = ["open the gate", "close it now", "你好 world", "one two three", "the end"]
AUDIO_TOKENS = {
    "audio_token": "<|audio_pad|>",
    "audio_bos_token": "<|audio_start|>",
    "audio_eos_token": "<|audio_end|>",
}
TIED_HEADS = ("lm_head.weight", "proj_out.weight")
TEXT_KEYS = (
    *("vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers"),
    *("num_attention_heads", "num_key_value_heads", "head_dim"),
)
AUDIO_KEYS = (
    *("encoder_layers", "encoder_attention_heads", "encoder_ffn_dim", "d_model"),
    *("output_dim", "downsample_hidden_size"),
)
SHAPES = {
    # It has the real head sizes, so that a GPU picks the kernels that it would for the real model.
    "small": ((401, 136, 264, 2, 2, 1, 128), (2, 2, 200, 128, 136, 16)),
    "0.6B": ((151936, 1024, 3072, 28, 16, 8, 128), (18, 14, 3584, 896, 1024, 480)),
}


def train_bpe() -> tuple[dict[str, int], list[tuple[str, ...]]]:
    """A vocabulary and its merges, in which each word of SENTENCES is one token."""
    bpe = Tokenizer(models.BPE())
    bpe.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    trainer = trainers.BpeTrainer(
        vocab_size=380, initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), show_progress=False
    )
    bpe.train_from_iterator(
        [*SENTENCES, "system user assistant language English None\n\n"], trainer
    )
    model = json.loads(bpe.to_str())["model"]
    return model["vocab"], [tuple(pair) for pair in model["merges"]]


def make_tokenizer() -> Any:
    tokenizer = transformers.Qwen2Tokenizer(*train_bpe(), extra_special_tokens=AUDIO_TOKENS)
    tokenizer.add_tokens(
        ["<|im_start|>", "<|im_end|>", "<|object_ref_start|>"], special_tokens=True
    )
    tokenizer.add_tokens(["<asr_text>"])
    return tokenizer


def write_shapes(model_class: Any, config: Any, folder: Path) -> None:
    """The config, and the shape of each tensor that a released model's file would hold."""
    config.save_pretrained(folder / "model")
    with torch.device("meta"):
        model = model_class(config)
    shapes = {
        name: list(tensor.shape)
        for name, tensor in model.state_dict().items()
        if name not in TIED_HEADS
    }
    (folder / "shapes.json").write_text(json.dumps(shapes))


def describe(shape: str, folder: Path) -> Path:
    """Writes model/, and shapes.json for tools.harness.filler to complete it from."""
    text, audio = SHAPES[shape]
    processor = transformers.Qwen3ASRProcessor(
        transformers.Qwen3ASRFeatureExtractor(), make_tokenizer()
    )
    config = transformers.Qwen3ASRConfig(
        text_config={**dict(zip(TEXT_KEYS, text)), "tie_word_embeddings": True},
        audio_config=dict(zip(AUDIO_KEYS, audio)),
        audio_token_id=processor.audio_token_id,
    )
    processor.save_pretrained(folder / "model")
    write_shapes(transformers.Qwen3ASRForConditionalGeneration, config, folder)
    return folder
