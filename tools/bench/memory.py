"""The planner against measured peaks, and what each way of saving memory costs on `small`."""

import argparse
from pathlib import Path

from tools.bench.checkpoint_cost import disk_seconds
from tools.harness.runs import measure, mpirun, plan, print_table, step_seconds, workload

DISK = "zero.offload_optimizer=disk zero.offload_parameters=disk"
HEAD = ["Recipe", "Ranks", "Settings", "Step, s", "Peak, GB", "Plan"]
CASES = {
    "toy": [("lora", 1, ""), ("full", 4, "zero.stage=3 data.batch_size=32")],
    "small": [
        ("lora", 2, "zero.stage=3"),
        ("lora", 2, DISK),
        ("lora", 2, "zero.stage=3 train.recompute=true"),
        ("lora", 2, "zero.stage=3 model.quantize=nf4"),
        ("lora", 2, "zero.stage=2 train.precision=bf16"),
        (
            "lora",
            2,
            "zero.stage=3 data.batch_size=16 data.micro_batch_seconds=20 zero.unit_major=true",
        ),
        ("lora", 1, "zero.stage=0 data.batch_size=2"),
        ("full", 2, "zero.stage=3"),
        ("full", 2, DISK),
        ("full", 2, "zero.stage=3 optim.moments=int8"),
        ("full", 2, "zero.stage=1 data.batch_size=2 model.freeze=[]"),
        ("full", 4, "zero.stage=2 data.batch_size=4 zero.shard_ranks=2"),
    ],
}


DECODING = [
    ("lora", 2, "zero.stage=0"),
    ("full", 2, "zero.stage=1"),
    ("lora", 2, "zero.stage=2 decode.beams=4"),
    ("lora", 2, "zero.stage=3"),
    ("lora", 2, "zero.stage=3 valid.gather=false"),
    ("lora", 2, "zero.stage=3 model.quantize=nf4"),
    ("full", 2, "zero.stage=3 zero.offload_optimizer=disk"),
    ("lora", 2, DISK),
    ("lora", 2, f"{DISK} valid.gather=false"),
]


def row(config: Path, ranks: int, words: str, *common: str) -> list[str]:
    settings = [*words.split(), *common]
    planned = plan(config, f"--ranks={ranks}", *settings)["peak_memory_bytes"]
    run = measure(mpirun(ranks), config, *settings)
    peak = run["peak_memory_bytes"]
    shown = f"`{words}`" if words else ""
    return [
        config.stem,
        str(ranks),
        shown,
        f"{step_seconds(run):.2f}",
        f"{peak / 1e9:.2f}",
        f"{planned / peak - 1:+.0%}",
    ]


def training() -> None:
    rows = []
    for shape, cases in CASES.items():
        with workload(shape, 96) as folder:
            rows += [
                [shape, *row(folder / f"{recipe}.toml", ranks, words, "train.max_steps=3")]
                for recipe, ranks, words in cases
            ]
            rate = 1 / disk_seconds(folder / "probe", 10**9)
    print_table(["Model", *HEAD], rows)
    print(f"The disk writes and syncs {rate:.2f} GB/s.")


def decoding() -> None:
    """With steps so small that validation matters."""
    with workload("small", 16) as folder:
        common = [
            f"data.valid={folder / 'train.jsonl'}",
            "valid.decode=true",
            "data.allow_overlap=true",
        ]
        common += ["valid.at_start=false", "decode.max_tokens_per_second=1"]
        common += ["data.batch_size=2", "train.max_steps=2"]
        rows = [
            row(folder / f"{recipe}.toml", ranks, words, *common)
            for recipe, ranks, words in DECODING
        ]
    print_table(HEAD, rows)


def main() -> None:
    parts = {"training": training, "decoding": decoding}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    for part in parser.parse_args().parts:
        parts[part]()


if __name__ == "__main__":
    main()
