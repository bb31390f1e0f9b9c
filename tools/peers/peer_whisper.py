"""Tune Whisper with Transformers, by PEFT's LoRA or whole, or transcribe with any Whisper.

With --window own, a batch is encoded at its own length plus half a second, and the run ends with
clips at Whisper's 30 s. Transcripts are made at 30 s, which is how others will run the result.
Manifests are CSV files of file_name,transcription, with 16 kHz audio.
"""

import argparse
import csv
import json
import random
import time
import unicodedata
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import jiwer
import numpy as np
import soundfile
import torch
import torch.nn.functional as F
from peft import LoraConfig, get_peft_model
from torch.nn.utils.rnn import pad_sequence
from transformers import WhisperForConditionalGeneration, WhisperProcessor
from transformers.modeling_outputs import BaseModelOutput

Clip = tuple[np.ndarray, str]
WINDOW = 480_000
SAMPLES_PER_STATE = 320
MOST_TOKENS = 96
WARMUP_SHARE = 0.08
# The end of a run at the clips' own length, which accustoms the model to the whole window again.
FINISH_SHARE = 0.2
FINISH_BATCH = 4
FINISH_RATE_SHARE = 0.15


def read(manifest: Path) -> list[Clip]:
    with manifest.open() as file:
        rows = list(csv.DictReader(file))
    audio = (soundfile.read(manifest.parent / r["file_name"], dtype="float32")[0] for r in rows)
    return list(zip(audio, (row["transcription"] for row in rows)))


def plain(text: str) -> str:
    """As Shardvox's score.normalize=lowercase,punctuation."""
    kept = (c for c in text.lower() if not unicodedata.category(c).startswith("P"))
    return " ".join("".join(kept).split())


def word_error_rate(references: list[str], hypotheses: list[str]) -> float:
    return float(jiwer.wer(list(map(plain, references)), list(map(plain, hypotheses))))


class Whisper:
    def __init__(self, name: str, language: str) -> None:
        self.language = language
        self.model = WhisperForConditionalGeneration.from_pretrained(name).float()
        self.processor = WhisperProcessor.from_pretrained(name)
        self.processor.tokenizer.set_prefix_tokens(language, "transcribe", False)

    def encode(self, clips: list[Clip], whole: bool) -> BaseModelOutput:
        audio = [samples for samples, _ in clips]
        own = (max(map(len, audio)) // SAMPLES_PER_STATE + 26) * SAMPLES_PER_STATE
        with torch.autocast("cpu", enabled=False):
            x = self.processor.feature_extractor(
                audio, sampling_rate=16000, max_length=WINDOW if whole else own, return_tensors="pt"
            ).input_features
        encoder = self.model.model.encoder
        x = F.gelu(encoder.conv2(F.gelu(encoder.conv1(x)))).transpose(1, 2)
        x = x + encoder.embed_positions.weight[: x.size(1)]
        for layer in encoder.layers:
            x = layer(x, None)
        return BaseModelOutput(last_hidden_state=encoder.layer_norm(x))

    def loss(self, clips: list[Clip], whole: bool) -> torch.Tensor:
        ids = [torch.tensor(self.processor.tokenizer(" " + t).input_ids[1:]) for _, t in clips]
        labels = pad_sequence(ids, batch_first=True, padding_value=-100)
        states = self.encode(clips, whole)
        return self.model(encoder_outputs=states, labels=labels, use_cache=False).loss

    @torch.no_grad()
    def transcripts(self, clips: list[Clip]) -> list[str]:
        self.model.eval()
        by_length = sorted(range(len(clips)), key=lambda index: len(clips[index][0]))
        heard: dict[int, str] = {}
        for first in range(0, len(clips), 8):
            batch = by_length[first : first + 8]
            tokens = self.model.generate(
                encoder_outputs=self.encode([clips[index] for index in batch], whole=True),
                language=self.language,
                task="transcribe",
                max_new_tokens=MOST_TOKENS,
            )
            heard.update(zip(batch, self.processor.batch_decode(tokens, skip_special_tokens=True)))
        return [heard[index] for index in range(len(clips))]

    @torch.no_grad()
    def both_transcripts(self, clips: list[Clip]) -> dict[bool, list[str]]:
        """Without timestamps and with them, wholly by transformers' own code."""
        heard: dict[bool, list[str]] = {False: [], True: []}
        for first in range(0, len(clips), 8):
            audio = [samples for samples, _ in clips[first : first + 8]]
            features = self.processor.feature_extractor(
                audio, sampling_rate=16000, return_tensors="pt"
            ).input_features
            states = self.model.model.encoder(features)
            for timestamps, texts in heard.items():
                tokens = self.model.generate(
                    encoder_outputs=states,
                    language=self.language,
                    task="transcribe",
                    return_timestamps=timestamps,
                    force_unique_generate_call=True,
                )
                texts += self.processor.batch_decode(tokens, skip_special_tokens=True)
        return heard


def batches(clips: list[Clip], size: int) -> Iterator[list[Clip]]:
    """Of similar lengths, in a random order, for epoch after epoch."""
    while True:
        clips = sorted(clips, key=lambda clip: len(clip[0]) * random.uniform(0.8, 1.2))
        groups = [clips[i : i + size] for i in range(0, len(clips) - size + 1, size)]
        yield from random.sample(groups, len(groups))


def rates_for(seconds: float, peak: float) -> Iterator[float]:
    """A warm-up and a linear decay by the clock, so that a run takes the time that it is given."""
    start = time.perf_counter()
    while (progress := (time.perf_counter() - start) / seconds) < 1:
        yield peak * min(progress / WARMUP_SHARE, (1 - progress) / (1 - WARMUP_SHARE))


class Trainer:
    def __init__(self, whisper: Whisper, whole_weights: bool, precision: str) -> None:
        self.whisper = whisper
        self.precision = precision
        if not whole_weights:
            targets = ["q_proj", "k_proj", "v_proj", "out_proj", "fc1", "fc2"]
            get_peft_model(whisper.model, LoraConfig(r=32, lora_alpha=64, target_modules=targets))
        whisper.model.train()
        self.trainable = [p for p in whisper.model.parameters() if p.requires_grad]
        self.optimizer = torch.optim.AdamW(self.trainable, weight_decay=0, fused=True)

    def step(self, batch: list[Clip], rate: float, whole: bool) -> None:
        self.optimizer.param_groups[0]["lr"] = rate
        with torch.autocast("cpu", enabled=self.precision == "bf16"):
            loss = self.whisper.loss(batch, whole)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.trainable, 1.0)
        self.optimizer.step()
        self.optimizer.zero_grad()


def train_for_seconds(trainer: Trainer, clips: list[Clip], args: argparse.Namespace) -> float:
    """Returns the epochs that it got through."""
    whole = args.window == "30s"
    finish_seconds = 0 if whole else FINISH_SHARE * args.seconds
    phases = [(args.seconds - finish_seconds, args.lr, args.batch_size, whole)]
    if not whole:
        phases.append((finish_seconds, FINISH_RATE_SHARE * args.lr, FINISH_BATCH, True))
    clips_seen = 0
    for seconds, peak, batch_size, padded in phases:
        for batch, rate in zip(batches(clips, batch_size), rates_for(seconds, peak)):
            trainer.step(batch, rate, padded)
            clips_seen += batch_size
    return clips_seen / len(clips)


def time_steps(trainer: Trainer, clips: list[Clip], args: argparse.Namespace) -> float:
    """Returns the clips a second, after the first step."""
    ends = []
    for batch in islice(batches(clips, args.batch_size), args.steps):
        trainer.step(batch, args.lr, whole=args.window == "30s")
        ends.append(time.perf_counter())
    return float(args.batch_size * (len(ends) - 1) / (ends[-1] - ends[0]))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a hub name or a folder")
    parser.add_argument("--language", required=True)
    parser.add_argument("--train", type=Path)
    parser.add_argument("--test", type=Path, help="transcribed after any training")
    length = parser.add_mutually_exclusive_group()
    length.add_argument("--seconds", type=float, help="train for this long")
    length.add_argument("--steps", type=int, help="time this many steps")
    parser.add_argument("--whole-weights", action="store_true", help="in place of adapters")
    parser.add_argument("--lowercase", action="store_true", help="the training transcripts")
    parser.add_argument("--lr", type=float, default=1e-3)
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--window", choices=["own", "30s"], default="own")
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if args.train and not (args.seconds or args.steps):
        parser.error("--train needs --seconds or --steps")
    return args


def main() -> None:
    args = parse_arguments()
    random.seed(args.seed)
    torch.manual_seed(args.seed)
    whisper = Whisper(args.model, args.language)
    result: dict[str, object] = {}
    if args.train:
        clips = read(args.train)
        if args.lowercase:
            clips = [(samples, text.lower()) for samples, text in clips]
        trainer = Trainer(whisper, args.whole_weights, args.precision)
        if args.steps:
            result["clips_per_second"] = time_steps(trainer, clips, args)
        else:
            result["epochs"] = train_for_seconds(trainer, clips, args)
    if args.test:
        result["transcripts"] = whisper.transcripts(read(args.test))
    print(json.dumps(result))


if __name__ == "__main__":
    main()
