"""The loader and the training loop of the Transformers + PEFT peers that gpu-check races.

They are as fast as those libraries allow without a compiler or another package: worker processes
read the audio and make the features, AdamW is fused, and the loss is read a step late.
"""

import argparse
import json
import time
import wave
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from peft.helpers import disable_input_dtype_casting
from torch import Tensor
from torch.nn.attention import SDPBackend
from torch.utils.data import DataLoader

from tools.harness import filler, race
from tools.harness.runs import Figures

Batch = dict[str, Any]
Collate = Callable[[list[np.ndarray], list[str]], Batch]  # from samples and transcripts
Loss = Callable[[Batch], Tensor]

TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}
NO_LABEL = -100
FULL_SCALE = 1 << 15
CLIP_NORM = 1.0
# cuDNN's attention makes a plan for each new shape, which would hold the peer back.
BACKENDS_FOR_VARIED_LENGTHS = [
    SDPBackend.FLASH_ATTENTION,
    SDPBackend.EFFICIENT_ATTENTION,
    SDPBackend.MATH,
]


def make_parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", type=Path, help="with model/ and train.jsonl")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--precision", choices=TYPES, default="bf16")
    parser.add_argument("--batch-size", type=int, default=filler.WORKLOAD_BATCH_SIZE)
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--workers", type=int, default=0)
    return parser


def ready_to_train(model: Any, device: str) -> Any:
    """Frozen weights keep their 16 bits, and those that train are fp32 under autocast."""
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data = parameter.data.float()
    return model.to(device).train()


def read_samples(path: Path) -> np.ndarray:
    with wave.open(str(path)) as clip:
        return np.frombuffer(clip.readframes(clip.getnframes()), "<i2") / np.float32(FULL_SCALE)


def read_batch(folder: Path, collate: Collate, rows: list[Figures]) -> Batch:
    audio = [read_samples(folder / row["source"]) for row in rows]
    batch = collate(audio, [row["target"] for row in rows])
    return {**batch, "audio_seconds": sum(map(len, audio)) / filler.SAMPLE_RATE}


def batches(args: argparse.Namespace, collate: Collate) -> Iterator[Batch]:
    """In the manifest's order, with their tensors on the device."""
    lines = (args.folder / "train.jsonl").read_text().splitlines()
    loader = DataLoader(
        [json.loads(line) for line in lines[: args.steps * args.batch_size]],
        batch_size=args.batch_size,
        collate_fn=partial(read_batch, args.folder, collate),
        num_workers=args.workers,
        pin_memory=args.device == "cuda" and args.workers > 0,
    )
    for batch in loader:
        yield {
            name: value.to(args.device, non_blocking=True) if torch.is_tensor(value) else value
            for name, value in batch.items()
        }


def labelled_rows(labels: Tensor) -> Batch:
    """Which rows of a padded batch have labels. Finding that on the device would wait for it."""
    labels = labels.flatten()
    rows = (labels != NO_LABEL).nonzero().flatten()
    return {"labelled_rows": rows, "targets": labels[rows]}


def loss_at_labels(head: Any, states: Tensor, batch: Batch) -> Tensor:
    logits = head(states.flatten(0, 1).index_select(0, batch["labelled_rows"]))
    return F.cross_entropy(logits.float(), batch["targets"])


def train(
    model: Any, loss_of: Loss, data: Iterable[Batch], args: argparse.Namespace
) -> Iterator[Figures]:
    """Each step's figures, under the names that Shardvox gives them. The loss is a tensor."""
    trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trainable, lr=race.LEARNING_RATE, weight_decay=0, fused=True)
    scaler = torch.amp.GradScaler(
        args.device, init_scale=2.0**race.INITIAL_SCALE_POWER, enabled=args.precision == "fp16"
    )
    unread, last_end = None, time.perf_counter()
    for batch in data:
        with torch.autocast(args.device, TYPES[args.precision]):
            loss = loss_of(batch)
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        torch.nn.utils.clip_grad_norm_(trainable, CLIP_NORM)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        if unread is not None:
            unread.item()
        unread, end = loss.detach(), time.perf_counter()
        yield {
            "loss": unread,
            "labels": len(batch["targets"]),
            "audio_seconds": batch["audio_seconds"],
            "step_seconds": end - last_end,
        }
        last_end = end


def run_race(model: Any, loss_of: Loss, collate: Collate, args: argparse.Namespace) -> None:
    """Prints the steps' figures as one line of JSON."""
    # PEFT would widen each adapter's input to fp32, only for autocast to narrow it again.
    with disable_input_dtype_casting(model):
        steps = list(train(model, loss_of, batches(args, collate), args))
    print(json.dumps([{**step, "loss": step["loss"].item()} for step in steps]))
