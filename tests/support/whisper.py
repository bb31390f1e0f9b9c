"""Small Whispers of transformers' own class, and what it computes with any Whisper."""

from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import torch
import transformers
from tokenizers.pre_tokenizers import ByteLevel
from torch import Tensor
from transformers.models.whisper.tokenization_whisper import LANGUAGES

from tests.support.harness import write_manifest
from tools.harness.qwen3_asr import SENTENCES

# Mel bins, languages and decoder layers, which are what the released sizes differ in besides width.
SHAPES = {"large-v3": (128, 100, 3), "turbo": (128, 100, 1), "english": (80, 99, 2)}
CONTROLS = ["translate", "transcribe", "startoflm", "startofprev", "nospeech", "notimestamps"]
Row = dict[str, Any]


def make_tokenizer(languages: int) -> transformers.WhisperTokenizer:
    pieces = [*sorted(ByteLevel.alphabet()), "Ġt", "he", "Ġthe", "<|endoftext|>"]
    tokenizer = transformers.WhisperTokenizer(
        vocab={piece: index for index, piece in enumerate(pieces)},
        merges=[("Ġ", "t"), ("h", "e"), ("Ġt", "he")],
    )
    names = ["startoftranscript", *list(LANGUAGES)[:languages], *CONTROLS]
    tokenizer.add_tokens([f"<|{name}|>" for name in names], special_tokens=True)
    tokenizer.add_tokens([f"<|{step / 50:.2f}|>" for step in range(1501)])
    return tokenizer


def write_whisper(shape: str, folder: Path) -> None:
    """With weights large enough to show a bug, and with clips, `clips.jsonl` and `run.toml`."""
    bins, languages, decoder_layers = SHAPES[shape]
    tokenizer = make_tokenizer(languages)
    ids = tokenizer.get_vocab()
    end = ids["<|endoftext|>"]
    tokens = {f"{name}_token_id": end for name in ("bos", "eos", "pad")}
    tokens["decoder_start_token_id"] = ids["<|startoftranscript|>"]
    sizes = {f"{half}_attention_heads": 3 for half in ("encoder", "decoder")}
    sizes |= {"encoder_ffn_dim": 40, "decoder_ffn_dim": 56, "d_model": 48, "encoder_layers": 3}
    torch.manual_seed(0)
    model = transformers.WhisperForConditionalGeneration(
        transformers.WhisperConfig(
            vocab_size=len(ids), num_mel_bins=bins, decoder_layers=decoder_layers, **sizes, **tokens
        )
    )
    for name, weight in model.named_parameters():
        noise = torch.randn_like(weight)
        if weight.dim() == 1:
            weight.data += 0.1 * noise
        elif name != "model.encoder.embed_positions.weight":
            weight.data = noise * weight[0].numel() ** -0.5
    multilingual = {
        "lang_to_id": {f"<|{code}|>": ids[f"<|{code}|>"] for code in list(LANGUAGES)[:languages]},
        "task_to_id": {task: ids[f"<|{task}|>"] for task in CONTROLS[:2]},
    }
    model.generation_config = transformers.GenerationConfig(
        **tokens,
        **({} if shape == "english" else multilingual),
        is_multilingual=shape != "english",
        no_timestamps_token_id=ids["<|notimestamps|>"],
        prev_sot_token_id=ids["<|startofprev|>"],
        max_initial_timestamp_index=50,
        # A random model would otherwise write timestamps where none were asked for.
        suppress_tokens=[*range(0, end, 3), *range(end + 1, len(ids))],
        begin_suppress_tokens=[end, *range(1, end, 3)],
    )
    model.save_pretrained(folder / "model")
    tokenizer.save_pretrained(folder / "model")
    transformers.WhisperFeatureExtractor(feature_size=bins).save_pretrained(folder / "model")

    rng, rows = np.random.default_rng(0), []
    for seconds, text in zip((0.3, 1.0, 2.537, 9.01, 30), SENTENCES):
        count = int(16000 * seconds)
        path = folder / f"{seconds}.wav"
        soundfile.write(path, rng.normal(0, 0.1, count) * np.sin(np.arange(count) / 999), 16000)
        rows.append({"source": str(path), "target": text})
    write_manifest(folder / "clips.jsonl", rows)
    (folder / "run.toml").write_text(
        'model.pretrained = "model"\n'
        'data = { train = "clips.jsonl", batch_size = 5, shuffle = false, language = "en" }\n'
        "optim = { lr = 3e-3, eps = 1e-5 }\ntrain = { max_steps = 3, clip_norm = 0 }\n"
    )


def our_name(name: str) -> str:
    return name.removeprefix("model.")


class Reference:
    def __init__(self, model: Path | str) -> None:
        self.model = transformers.WhisperForConditionalGeneration.from_pretrained(model)
        self.model.model.encoder.embed_positions.requires_grad_(False)
        self.tokenizer = transformers.WhisperTokenizer.from_pretrained(model)
        self.extractor = transformers.WhisperFeatureExtractor.from_pretrained(model)
        self.multilingual = self.model.generation_config.is_multilingual

    def inputs(self, row: Row) -> dict[str, Tensor]:
        audio = soundfile.read(row["source"], dtype="float32")[0]
        options = {"sampling_rate": 16000, "return_tensors": "pt", "return_attention_mask": True}
        return dict(self.extractor(audio, **options))

    def forward(
        self, rows: list[Row], language: str, task: str = "transcribe"
    ) -> dict[str, Tensor]:
        """What the probe gives, and the targets."""
        found: dict[str, list[Tensor]] = {"features": [], "ids": [], "logits": [], "targets": []}
        for row in rows:
            if self.multilingual:
                self.tokenizer.set_prefix_tokens(row.get("language", language), task, False)
            words = self.tokenizer(" " + row["target"], add_special_tokens=False).input_ids
            if self.tokenizer.decode(words[:1]) == " ":  # the released models never begin so
                words = words[1:]
            own = [*self.tokenizer.prefix_tokens, *words, self.tokenizer.eos_token_id]
            earlier = (
                self.tokenizer.get_prompt_ids(row["prompt"]).tolist() if "prompt" in row else []
            )
            ids = torch.tensor([*earlier, *own])
            features = self.inputs(row)["input_features"].to(self.model.dtype)
            logits = self.model(input_features=features, decoder_input_ids=ids[None, :-1]).logits
            found["features"].append(features[0].T)
            found["ids"].append(ids)
            found["logits"].append(logits[0, len(earlier) :])
            found["targets"].append(ids[len(earlier) + 1 :])
        return {name: torch.cat(parts) for name, parts in found.items()}

    def loss(self, rows: list[Row], language: str) -> Tensor:
        found = self.forward(rows, language)
        return torch.nn.functional.cross_entropy(found["logits"], found["targets"])

    def gradients(self) -> dict[str, Tensor]:
        weights = self.model.named_parameters()
        return {our_name(name): each.grad.clone() for name, each in weights if each.requires_grad}

    @torch.no_grad()
    def transcribe(self, row: Row, **options: Any) -> str:
        if "prompt" in row:
            options["prompt_ids"] = self.tokenizer.get_prompt_ids(row["prompt"], "pt")
        ids = self.model.generate(**self.inputs(row), do_sample=False, **options)[0]
        words = ids[ids < self.tokenizer.eos_token_id]
        return " ".join(self.tokenizer.decode(words).split())
