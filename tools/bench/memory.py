"""The planner against measured peaks, and what each way of saving memory costs on `small`."""

import json
from pathlib import Path

from tools.bench.checkpoint_cost import disk_seconds
from tools.bench.runs import measure, mpirun, print_table, run_quietly, step_seconds, workload

DISK = "zero.offload_optimizer=disk zero.offload_parameters=disk"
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


def row(config: Path, ranks: int, words: str) -> list[str]:
    settings = [*words.split(), "train.max_steps=3"]
    plan = json.loads(
        run_quietly(["shardvox", "plan", str(config), "--json", f"--ranks={ranks}", *settings])
    )
    run = measure(mpirun(ranks), config, *settings)
    planned, peak = plan["peak_memory_bytes"], run["peak_memory_bytes"]
    shown = f"`{words}`" if words else ""
    return [
        config.stem,
        str(ranks),
        shown,
        f"{step_seconds(run):.2f}",
        f"{peak / 1e9:.2f}",
        f"{planned / peak - 1:+.0%}",
    ]


def main() -> None:
    rows = []
    for shape, cases in CASES.items():
        with workload(shape, 96) as folder:
            rows += [
                [shape, *row(folder / f"{recipe}.toml", ranks, words)]
                for recipe, ranks, words in cases
            ]
            rate = 1 / disk_seconds(folder / "probe", 10**9)
    print_table(["Model", "Recipe", "Ranks", "Settings", "Step, s", "Peak, GB", "Plan"], rows)
    print(f"The disk writes and syncs {rate:.2f} GB/s.")


if __name__ == "__main__":
    main()
