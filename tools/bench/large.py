"""Train and run decoders larger than the memory given to them. Needs 55 GB of free disk."""

import argparse
import json
import math
import struct
import time
from pathlib import Path
from typing import NamedTuple

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from tools.harness.filler import BF16_BYTES, BF16_ONE
from tools.harness.runs import (
    measure,
    mpirun,
    peak_of,
    print_table,
    run_shardvox,
    step_seconds,
    workload,
)


class Shape(NamedTuple):
    family: str
    layers: int
    width: int
    mlp: int
    heads: int
    kv_heads: int
    vocabulary: int
    tied: bool = False
    sparse: bool = False  # a file of holes, which read as zeros


# As in Qwen2.5 and Llama 3.
SHAPES = {
    "7B": Shape("qwen2", 28, 3584, 18944, 28, 4, 152064),
    "1.5B": Shape("qwen2", 28, 1536, 8960, 12, 2, 151936, tied=True),
    "70B": Shape("llama", 80, 8192, 28672, 64, 8, 128256, sparse=True),
}
LORA = ["model.freeze=encoder,decoder", "lora.rank=16", "train.precision=bf16", "threads=2"]
RUNS = {
    "7B": (1, [*LORA, "zero.offload_parameters=disk", "train.recompute=true"]),
    "1.5B": (2, ["zero.offload_parameters=disk", "zero.offload_optimizer=disk"]),
    "70B": (1, [*LORA, "train.memory=8GiB", "data.max_seconds=4"]),
}


def write_decoder(folder: Path, size: str) -> None:
    """Random bf16 weights, streamed from one pool of values."""
    own = SHAPES[size]
    config = AutoConfig.for_model(
        own.family,
        hidden_size=own.width,
        intermediate_size=own.mlp,
        num_hidden_layers=own.layers,
        num_attention_heads=own.heads,
        num_key_value_heads=own.kv_heads,
        vocab_size=own.vocabulary,
        tie_word_embeddings=own.tied,
        eos_token_id=0,
    )
    config.save_pretrained(folder)
    with torch.device("meta"):
        shapes = {
            name: list(weight.shape)
            for name, weight in AutoModelForCausalLM.from_config(config).named_parameters()
        }
    header, end = {}, 0
    for name, shape in shapes.items():
        start, end = end, end + BF16_BYTES * math.prod(shape)
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    pool = (0.02 * torch.randn(10_000_019)).bfloat16().view(torch.uint8).numpy().tobytes()
    with (folder / "model.safetensors").open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        if own.sparse:
            file.truncate(file.tell() + end)
            return
        for name, shape in shapes.items():
            source = BF16_ONE * own.width if "norm" in name else pool
            for left in range(BF16_BYTES * math.prod(shape), 0, -len(source)):
                file.write(source[:left])


def train(size: str) -> None:
    ranks, settings = RUNS[size]
    with workload("toy", 32) as folder:
        write_decoder(folder / "decoder", size)
        steps = ["model.init=[]", "optim.lr=1e-5", "train.max_steps=2", f"data.batch_size={ranks}"]
        run = measure(mpirun(ranks), folder / "full.toml", *steps, *settings)
    losses = ", ".join(f"{loss:.2f}" for loss in run["loss"])
    figures = [
        run["lines"][-1]["audio_seconds"],
        step_seconds(run),
        run["peak_memory_bytes"] / 2**30,
        ranks * run["offloaded_bytes"]["disk"] / 1e9,
    ]
    head = ["Decoder", "Ranks", "Losses", "Audio, s", "Step, s", "Peak GiB per rank", "Scratch, GB"]
    print_table(head, [[size, str(ranks), losses, *(f"{x:.2f}" for x in figures)]])


def transcribe(size: str) -> None:
    """Eight tokens of one clip, with the adapters apart."""
    with workload("toy", 8) as folder:
        write_decoder(folder / "decoder", size)
        start = ["model.init=[]", "train.max_steps=0", *RUNS["7B"][1]]
        run_shardvox([], folder / "full.toml", folder / "run", *start)
        words = ["shardvox", "transcribe", f"{folder}/run/final", f"{folder}/audio/00000.wav"]
        words += ["decode.max_tokens_per_second=0", "train.precision=bf16"]
        rows = []
        for setting in ("zero.offload_parameters=disk", "model.quantize=nf4", "zero.stage=0"):
            began = time.perf_counter()
            peak = peak_of([*words, setting])
            rows.append(
                [f"`{setting}`", f"{time.perf_counter() - began:.0f}", f"{peak / 2**30:.2f}"]
            )
    print_table([f"Transcribing with {size}", "Seconds", "Peak GiB"], rows)


def main() -> None:
    parts = {"train": train, "transcribe": transcribe}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=SHAPES)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    args = parser.parse_args()
    for part in args.parts:
        for size in [args.only] if args.only else SHAPES:
            if part == "train" or not SHAPES[size].sparse:
                parts[part](size)


if __name__ == "__main__":
    main()
