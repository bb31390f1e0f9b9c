"""LoRA-tune Whisper with Transformers + PEFT, or score any Whisper with transformers.

With --window own, a batch is encoded at its own length plus half a second, and the last
--finish clips at Whisper's 30 s. Scores are at 30 s, which is how others will run the result.
Manifests are CSV files of file_name,transcription, with 16 kHz audio.
"""

import argparse
import csv
import json
import random
import time
import unicodedata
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
    def wer(self, clips: list[Clip]) -> float:
        self.model.eval()
        clips = sorted(clips, key=lambda clip: len(clip[0]))
        heard: list[str] = []
        for first in range(0, len(clips), 8):
            tokens = self.model.generate(
                encoder_outputs=self.encode(clips[first : first + 8], whole=True),
                language=self.language,
                task="transcribe",
                max_new_tokens=96,
            )
            heard += self.processor.batch_decode(tokens, skip_special_tokens=True)
        return word_error_rate([text for _, text in clips], heard)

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


def batches(clips: list[Clip], size: int) -> list[list[Clip]]:
    """Of similar lengths, in a random order."""
    clips = sorted(clips, key=lambda clip: len(clip[0]) * random.uniform(0.8, 1.2))
    groups = [clips[i : i + size] for i in range(0, len(clips) - size + 1, size)]
    return random.sample(groups, len(groups))


def train(whisper: Whisper, clips: list[Clip], args: argparse.Namespace) -> dict[str, float]:
    targets = ["q_proj", "k_proj", "v_proj", "out_proj", "fc1", "fc2"]
    get_peft_model(whisper.model, LoraConfig(r=32, lora_alpha=64, target_modules=targets)).train()
    trainable = [p for p in whisper.model.parameters() if p.requires_grad]
    optimizer = torch.optim.AdamW(trainable, weight_decay=0, fused=True)
    whole = args.window == "30s"
    epochs = [batch for _ in range(args.epochs) for batch in batches(clips, args.batch_size)]
    phases = [(epochs[: args.steps], 1e-3, whole)]
    if not whole and args.finish > 0:
        phases.append((batches(random.sample(clips, args.finish), 4), 1.5e-4, True))

    ends = [time.perf_counter()]
    for steps, peak, padded in phases:
        warmup = max(3, len(steps) // 12)
        for step, batch in enumerate(steps):
            share = min((step + 1) / warmup, (len(steps) - step) / max(1, len(steps) - warmup))
            optimizer.param_groups[0]["lr"] = peak * share
            with torch.autocast("cpu", enabled=args.precision == "bf16"):
                loss = whisper.loss(batch, padded)
            loss.backward()
            torch.nn.utils.clip_grad_norm_(trainable, 1.0)
            optimizer.step()
            optimizer.zero_grad()
            ends.append(time.perf_counter())
    clips_after_first_step = sum(len(batch) for steps, _, _ in phases for batch in steps)
    clips_after_first_step -= args.batch_size
    return {
        "train_seconds": ends[-1] - ends[0],
        "clips_per_second": clips_after_first_step / (ends[-1] - ends[1]),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a hub name or a folder")
    parser.add_argument("--train", type=Path)
    parser.add_argument("--test", type=Path, help="scored after any training")
    parser.add_argument("--language", required=True)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--steps", type=int, help="stop after this many")
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--window", choices=["own", "30s"], default="own")
    parser.add_argument("--finish", type=int, default=64)
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32")
    args = parser.parse_args()

    random.seed(0)
    torch.manual_seed(0)
    whisper = Whisper(args.model, args.language)
    result = train(whisper, read(args.train), args) if args.train else {}
    if args.test:
        result["wer"] = whisper.wer(read(args.test))
    print(json.dumps(result))


if __name__ == "__main__":
    main()
