"""The models that gpu-check trains, from transformers' own classes: all files but the weights.

Each is a folder with model/, and shapes.json for tools.harness.filler to complete it from. The
small ones have the released head sizes, so that a GPU picks the kernels that it would for those.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import transformers
from transformers.models.whisper.tokenization_whisper import LANGUAGES

from tools.harness import qwen3_asr

WHISPER_TASKS = ["translate", "transcribe"]
WHISPER_CONTROLS = ["startoflm", "startofprev", "nospeech", "notimestamps"]
WHISPER_MEL_BINS = 128
WHISPER_WINDOW_SECONDS = 30
TIMESTAMPS_PER_SECOND = 50
LARGE_V3_VOCABULARY = 51866


def make_whisper_tokenizer() -> Any:
    """The special tokens are in the released order, from which their ids are worked out."""
    vocabulary, merges = qwen3_asr.train_bpe()
    tokenizer = transformers.WhisperTokenizer(
        vocab={**vocabulary, "<|endoftext|>": len(vocabulary)}, merges=merges
    )
    special = ["startoftranscript", *LANGUAGES, *WHISPER_TASKS, *WHISPER_CONTROLS]
    tokenizer.add_tokens([f"<|{name}|>" for name in special], special_tokens=True)
    ticks = range(WHISPER_WINDOW_SECONDS * TIMESTAMPS_PER_SECOND + 1)
    tokenizer.add_tokens([f"<|{tick / TIMESTAMPS_PER_SECOND:.2f}|>" for tick in ticks])
    return tokenizer


def describe_whisper(
    folder: Path, width: int, hidden: int, heads: int, layers: int, vocabulary: int | None = None
) -> None:
    tokenizer = make_whisper_tokenizer()
    ids = tokenizer.get_vocab()
    end = ids["<|endoftext|>"]
    tokens = {
        "bos_token_id": end,
        "eos_token_id": end,
        "pad_token_id": end,
        "decoder_start_token_id": ids["<|startoftranscript|>"],
    }
    half = {"ffn_dim": hidden, "attention_heads": heads, "layers": layers}
    config = transformers.WhisperConfig(
        vocab_size=vocabulary or len(ids),
        num_mel_bins=WHISPER_MEL_BINS,
        d_model=width,
        begin_suppress_tokens=None,
        **{f"{part}_{key}": size for part in ("encoder", "decoder") for key, size in half.items()},
        **tokens,
    )
    generation = transformers.GenerationConfig(
        is_multilingual=True,
        lang_to_id={f"<|{code}|>": ids[f"<|{code}|>"] for code in LANGUAGES},
        task_to_id={task: ids[f"<|{task}|>"] for task in WHISPER_TASKS},
        no_timestamps_token_id=ids["<|notimestamps|>"],
        prev_sot_token_id=ids["<|startofprev|>"],
        # A model with random weights would otherwise write no text, which is nothing to compare.
        suppress_tokens=[
            *tokenizer.encode(" ", add_special_tokens=False),
            *range(end + 1, len(ids)),
        ],
        begin_suppress_tokens=[end],
        **tokens,
    )
    features = transformers.WhisperFeatureExtractor(feature_size=WHISPER_MEL_BINS)
    for part in (tokenizer, generation, features):
        part.save_pretrained(folder / "model")
    qwen3_asr.write_shapes(transformers.WhisperForConditionalGeneration, config, folder)


def describe_wavlm(folder: Path) -> None:
    """An encoder alone, with the released kernels and strides."""
    released = transformers.WavLMConfig()
    config = transformers.WavLMConfig(
        hidden_size=128,
        intermediate_size=200,
        num_attention_heads=2,
        num_hidden_layers=2,
        conv_dim=[16] * len(released.conv_kernel),
    )
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(folder / "model")
    qwen3_asr.write_shapes(transformers.WavLMModel, config, folder)


def describe_fun_asr_nano(folder: Path) -> None:
    processor = transformers.FunAsrNanoProcessor(
        transformers.FunAsrNanoFeatureExtractor(), qwen3_asr.make_tokenizer()
    )
    decoder_sizes, _ = qwen3_asr.SHAPES["small"]
    decoder = dict(zip(qwen3_asr.TEXT_KEYS, decoder_sizes))
    config = transformers.FunAsrNanoConfig(
        text_config={**decoder, "tie_word_embeddings": True},
        audio_config={
            "hidden_size": 128,
            "intermediate_size": 200,
            "num_attention_heads": 1,
            "num_hidden_layers": 3,
            "num_timestamp_prediction_layers": 1,
        },
        adaptor_config={
            "hidden_size": decoder["hidden_size"],
            "intermediate_size": 34,
            "projector_hidden_size": 72,
        },
        audio_token_id=processor.audio_token_id,
    )
    processor.save_pretrained(folder / "model")
    qwen3_asr.write_shapes(transformers.FunAsrNanoForConditionalGeneration, config, folder)


MODELS: dict[str, Callable[[Path], object]] = {
    "small-qwen3-asr": partial(qwen3_asr.describe, "small"),
    "small-whisper": partial(describe_whisper, width=64, hidden=136, heads=1, layers=2),
    "small-wavlm": describe_wavlm,
    "small-fun-asr-nano": describe_fun_asr_nano,
    "Qwen3-ASR-0.6B": partial(qwen3_asr.describe, "0.6B"),
    "whisper-large-v3": partial(
        describe_whisper,
        width=1280,
        hidden=5120,
        heads=20,
        layers=32,
        vocabulary=LARGE_V3_VOCABULARY,
    ),
}
