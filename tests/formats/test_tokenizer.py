"""Token ids against the tokenizers library, for each way that the supported families are set up."""

import json
import subprocess
from pathlib import Path

import pytest
from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    trainers,
)

from tests.support.texts import TEXTS, assert_same_tokens

SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}%s"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def byte_level(style: str) -> tuple[Tokenizer, trainers.BpeTrainer]:
    tokenizer = Tokenizer(models.BPE(ignore_merges=style == "llama3"))
    tokenizer.decoder = decoders.ByteLevel()
    if style == "gpt2":
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
    else:
        split = pre_tokenizers.Split(
            Regex(SPLIT % ("{1,3}" if style == "llama3" else "")), "isolated"
        )
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
            [split, pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)]
        )
    if style == "qwen":
        tokenizer.normalizer = normalizers.NFC()
    return tokenizer, trainers.BpeTrainer(
        vocab_size=700, initial_alphabet=pre_tokenizers.ByteLevel.alphabet()
    )


def byte_fallback(style: str) -> tuple[Tokenizer, trainers.BpeTrainer]:
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", byte_fallback=True, fuse_unk=True))
    if style == "llama2":
        tokenizer.normalizer = normalizers.Sequence(
            [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
        )
    else:
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(
            prepend_scheme=style, split=style == "always"
        )
    tokenizer.decoder = decoders.Sequence(
        [
            decoders.Replace("▁", " "),
            decoders.ByteFallback(),
            decoders.Fuse(),
            decoders.Strip(" ", 1, 0),
        ]
    )
    reserved = ["<unk>", *(f"<0x{byte:02X}>" for byte in range(256))]
    return tokenizer, trainers.BpeTrainer(
        vocab_size=600, limit_alphabet=60, special_tokens=reserved
    )


@pytest.mark.parametrize("style", ["gpt2", "llama3", "qwen", "llama2", "first", "always"])
def test_ids_and_text_are_the_librarys(tmp_path: Path, style: str) -> None:
    tokenizer, trainer = (byte_level if style in ("gpt2", "llama3", "qwen") else byte_fallback)(
        style
    )
    trained = Tokenizer.from_str(tokenizer.to_str())
    trained.train_from_iterator([text.replace("<", "") for text in TEXTS], trainer)
    tokenizer.model = trained.model  # without the trainer's added tokens
    tokenizer.add_special_tokens(
        [
            "<|im_end|>",
            "<|im_start|>",
            AddedToken("<mask>", lstrip=True, rstrip=True, normalized=False),
        ]
    )
    tokenizer.add_tokens(
        [AddedToken("<think>", normalized=False), AddedToken("gate", normalized=True)]
    )
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    assert_same_tokens(tmp_path / "tokenizer.json", tmp_path)


def test_merges_never_turn_text_into_a_special_token(tmp_path: Path) -> None:
    """The library's own do."""
    vocabulary = {"<": 0, "s": 1, ">": 2, "<s": 3, "<s>": 4}
    tokenizer = Tokenizer(models.BPE(vocabulary, [("<", "s"), ("<s", ">")]))
    tokenizer.decoder = decoders.Fuse()
    tokenizer.add_special_tokens(["<s>"])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    (tmp_path / "texts.json").write_text('["<s>"]')
    words = ["shardvox-probe", "tokens", "tokenizer.json", "texts.json"]
    assert json.loads(subprocess.check_output(words, cwd=tmp_path)) == [
        {"special": [4], "plain": [3, 2], "decoded": "<s>"}
    ]
