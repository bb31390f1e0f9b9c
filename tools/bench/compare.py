"""Run the peers and Shardvox side by side on two cores, and print the figures and their ratios."""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from statistics import median

from tools.bench.plot import plot
from tools.harness.runs import (
    Figures,
    measure,
    mpirun,
    print_table,
    read_metrics,
    run_peer,
    run_quietly,
    workload,
)

PEERS = {
    "DDP": "ddp",
    "DeepSpeed ZeRO-1": "zero1",
    "DeepSpeed ZeRO-2": "zero2",
    "DeepSpeed ZeRO-3": "zero3",
    "FSDP2": "fsdp2",
}
SHARDED_PEERS = ["DeepSpeed ZeRO-3", "FSDP2"]
STAGE_2, STAGE_3, BF16 = "Shardvox stage 2", "Shardvox stage 3", "Shardvox stage 2, bf16"
OURS = {
    STAGE_2: ["zero.stage=2"],
    STAGE_3: ["zero.stage=3"],
    BF16: ["zero.stage=2", "train.precision=bf16"],
}
OTHER = "The other build: "
GFLOP_PER_AUDIO_SECOND = {"lora": 8.15, "full": 10.9}  # of `small`'s matrix products
LIMITS = ["Limit of ATen's product", "Limit of the product that Shardvox picks"]
WITHOUT_BF16 = ["env", "ATEN_CPU_CAPABILITY=avx2", "ONEDNN_MAX_CPU_ISA=AVX2", "SHARDVOX_SIMD=AVX2"]
SPEED, MEMORY = "audio_seconds_per_second", "peak_memory_bytes"
Runs = dict[str, list[Figures]]


def benchmarks(pattern: str, *words: str) -> dict[str, Figures]:
    flags = [f"--benchmark_filter={pattern}", "--benchmark_format=json", "--benchmark_min_time=1"]
    found = json.loads(run_quietly([*words, "shardvox-bench", *flags]))["benchmarks"]
    return {each["name"].removesuffix("/manual_time"): each for each in found}


def middle(runs: Runs, name: str, field: str) -> float:
    return float(median(run[field] for run in runs[name]))


def contenders(runs: Runs) -> list[str]:
    """The peers within 15% of the best in speed, sharded speed or memory. Others set no bar."""

    def near_best(names: list[str], field: str, power: int) -> set[str]:
        scores = {name: middle(runs, name, field) ** power for name in names}
        return {name for name in names if scores[name] >= 0.85 * max(scores.values())}

    close = (
        near_best([*PEERS], SPEED, 1)
        | near_best(SHARDED_PEERS, SPEED, 1)
        | near_best([*PEERS], MEMORY, -1)
    )
    return [name for name in PEERS if name in close]


def alternate(config: Path, rounds: int, against: Path | None) -> Runs:
    runs: Runs = defaultdict(list)
    for number in range(rounds):
        for name in contenders(runs) if number > 0 else PEERS:
            runs[name].append(run_peer(config, 2, f"--engine={PEERS[name]}"))
        for name, settings in OURS.items():
            runs[name].append(measure(mpirun(2), config, *settings))
            if against and name != BF16:
                search_path = f"PATH={against.parent.resolve()}:{os.environ['PATH']}"
                runs[OTHER + name].append(
                    measure(["env", search_path, *mpirun(2)], config, *settings)
                )
        for name, product in zip(LIMITS, benchmarks("product").values(), strict=True):
            runs[name].append({SPEED: product["GFLOP/s"] / GFLOP_PER_AUDIO_SECOND[config.stem]})
        fp32, bf16 = (
            measure([*WITHOUT_BF16, *mpirun(2)], config, *OURS[name], "train.max_steps=2")[SPEED]
            if "bf16" in Path("/proc/cpuinfo").read_text()
            else runs[name][-1][SPEED]
            for name in (STAGE_2, BF16)
        )
        runs["widened"].append({SPEED: bf16 / fp32})
        speeds = {name: round(each[-1][SPEED], 2) for name, each in runs.items()}
        print(f"{config.stem}, round {number + 1} of {rounds}: {speeds}", file=sys.stderr)
    return runs


def ratios(runs: Runs) -> dict[str, str]:
    """Each is taken within a round, where the host's own speed varies least."""

    def best(names: list[str], field: str, pick: Callable[..., str]) -> str:
        return pick(names, key=lambda name: middle(runs, name, field))

    def over(ours: str, theirs: str, field: str = SPEED) -> list[float]:
        return [a[field] / b[field] for a, b in zip(runs[ours], runs[theirs])]

    figures = {
        "Stage 2 speed over the fastest peer": over(STAGE_2, best([*PEERS], SPEED, max)),
        "Stage 3 speed over the fastest sharded peer": over(
            STAGE_3, best(SHARDED_PEERS, SPEED, max)
        ),
        "Stage 3 memory over the leanest peer": over(STAGE_3, best([*PEERS], MEMORY, min), MEMORY),
        "Stage 2 speed over the limit of ATen's product": over(STAGE_2, LIMITS[0]),
        "And over the limit of its own": over(STAGE_2, LIMITS[1]),
        "Stage 3 speed over the limit of its own": over(STAGE_3, LIMITS[1]),
        "bf16 step time over fp32, without bf16 instructions": [
            1 / run[SPEED] for run in runs["widened"]
        ],
    }
    for name in (STAGE_2, STAGE_3):
        if OTHER + name in runs:
            figures[f"{name} over the other build"] = over(name, OTHER + name)
    losses = [run["loss"] for name in (*PEERS, STAGE_2, STAGE_3) for run in runs[name]]
    spread = max(max(step) - min(step) for step in zip(*losses))
    cells = {
        name: f"{median(values):.2f} ({min(values):.2f}–{max(values):.2f})"
        for name, values in figures.items()
    }
    return {**cells, "Largest difference between two fp32 losses": f"{spread:.0e}"}


def print_training(results: dict[str, Runs]) -> None:
    def cells(runs: Runs, name: str) -> list[str]:
        speeds = [run[SPEED] for run in runs[name]]
        spread = f"{min(speeds):.1f}–{max(speeds):.1f}" if len(speeds) > 1 else "one run"
        memory = "" if name in LIMITS else f"{middle(runs, name, MEMORY) / 1e9:.2f}"
        return [f"{median(speeds):.1f} ({spread})", memory]

    head = [f"{recipe}, {unit}" for recipe in results for unit in ("audio s/s", "GB per rank")]
    rows = [
        [name, *(cell for runs in results.values() for cell in cells(runs, name))]
        for name in (*PEERS, *OURS, *LIMITS)
    ]
    print_table(["Engine", *head], rows)
    columns = [ratios(runs) for runs in results.values()]
    print_table(
        ["Ratio", *results], [[name, *(each[name] for each in columns)] for name in columns[0]]
    )


def print_update() -> None:
    rounds = [benchmarks("copy|in_place|update") for _ in range(3)]
    rows = [
        [
            name,
            *(
                f"{median(each[name][key] for each in rounds):{form}}"
                for key, form in (("GB/s", ".1f"), ("share", ".0%"))
            ),
        ]
        for name in rounds[0]
    ]
    print_table(["Pass over memory", "GB/s", "Share of the ceiling"], rows)


def our_start(config: Path) -> float:
    out = config.parent / "start"
    start = time.time()
    with subprocess.Popen(
        [*mpirun(2), "shardvox", "train", config, f"output_dir={out}"], stderr=subprocess.DEVNULL
    ) as job:
        while not read_metrics(out):
            if job.poll() is not None:
                raise RuntimeError("shardvox ended before its first step")
            time.sleep(0.005)
        seconds = time.time() - start
    shutil.rmtree(out)
    return seconds


def peer_start(config: Path) -> float:
    """DDP, which imports and wraps the least."""
    start = time.time()
    return float(run_peer(config, 2, "--engine=ddp")["first_step_ended_at"]) - start


def print_start() -> None:
    rows = []
    with workload("toy") as toy:
        peer_start(toy / "lora.toml")  # fills Python's cache of bytecode
        for recipe in GFLOP_PER_AUDIO_SECOND:
            config = toy / f"{recipe}.toml"
            ours, peer = map(
                median, zip(*[(our_start(config), peer_start(config)) for _ in range(3)])
            )
            rows.append([recipe, f"{ours:.2f}", f"{peer:.2f}", f"{ours / peer:.2f}"])
    print_table(["Launch to the end of step 1 on `toy`", "Shardvox, s", "DDP, s", "Ratio"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=4, help="of each run; the first is not timed")
    parser.add_argument("--plot", type=Path, help="an SVG file to write")
    parser.add_argument("--against", type=Path, help="another build of the program, to run too")
    args = parser.parse_args()
    if args.against and not (args.against.is_file() and args.against.name == "shardvox"):
        parser.error("--against must be a program named shardvox")
    print_update()
    print_start()
    with workload("small", 48) as small:
        for config in small.glob("*.toml"):
            text = re.sub(r"max_steps = \d+", f"max_steps = {args.steps}", config.read_text())
            config.write_text(text)
        results = {
            recipe: alternate(small / f"{recipe}.toml", args.rounds, args.against)
            for recipe in GFLOP_PER_AUDIO_SECOND
        }
    print_training(results)
    if args.plot:
        shown = (*PEERS, STAGE_2, STAGE_3)
        plot(
            {
                recipe: {
                    name: (middle(runs, name, SPEED), middle(runs, name, MEMORY) / 1e9)
                    for name in shown
                }
                for recipe, runs in results.items()
            },
            args.plot,
        )


if __name__ == "__main__":
    main()
