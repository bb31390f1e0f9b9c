"""What train.memory chooses on `small`, against settings tried by hand, and `plan`'s step times."""

import argparse
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from statistics import median

from tools.harness.runs import (
    measure,
    measured_rates,
    mpirun,
    plan,
    print_table,
    step_seconds,
    workload,
)

RANKS = 2
MIB = 2**20
BUDGETS = 5
COMMON = ["train.max_steps=3"]
TIMED = "train.max_steps=2"  # two batches alternate, and the first step is not timed
PLACEMENTS = [
    "zero.stage=2",
    "zero.stage=3",
    "zero.stage=3 zero.offload_optimizer=disk",
    "zero.offload_parameters=disk zero.offload_optimizer=disk",
]
ACTIVATIONS = [
    "",
    "data.micro_batch_seconds=20",
    "data.micro_batch_seconds=1",
    "train.recompute=true",
]
LEANEST = f"{PLACEMENTS[-1]} data.micro_batch_seconds=1 train.recompute=true"


@dataclass
class Trial:
    words: str
    seconds: float
    peak: int
    losses: list[float]


def attempt(config: Path, words: str, rates: list[str]) -> Trial:
    run = measure(mpirun(RANKS), config, *COMMON, *words.split(), *rates)
    return Trial(words, step_seconds(run), run["peak_memory_bytes"], run["loss"])


def try_by_hand(config: Path, rates: list[str]) -> list[Trial]:
    """The first is the plain run."""
    trials, rows = [], []
    for words in [*(" ".join(pair).strip() for pair in product(PLACEMENTS, ACTIVATIONS)), LEANEST]:
        trial = attempt(config, words, rates)
        trials.append(trial)
        planned = plan(config, f"--ranks={RANKS}", TIMED, *words.split(), *rates)
        step = [f"{trial.seconds:.2f}", f"{planned['step_seconds'] / trial.seconds - 1:+.0%}"]
        peak = [f"{trial.peak / MIB:,.0f}", f"{planned['peak_memory_bytes'] / trial.peak - 1:+.0%}"]
        rows.append([f"`{words}`", *step, *peak])
    print_table([config.stem, "Step, s", "Plan", "Peak, MiB", "Plan"], rows)
    return trials


def chosen_for(config: Path, mib: int, rates: list[str]) -> list[str] | None:
    chosen = plan(config, f"--ranks={RANKS}", *COMMON, f"train.memory={mib}MiB", *rates)["chosen"]
    return chosen["settings"] if chosen["fits"] else None


def least_budget(config: Path, rates: list[str], too_little: int, enough: int) -> int:
    """In MiB, like the bounds."""
    while enough - too_little > 1:
        middle = (too_little + enough) // 2
        if chosen_for(config, middle, rates) is None:
            too_little = middle
        else:
            enough = middle
    return enough


def race(config: Path, mib: int, trials: list[Trial], rates: list[str], rounds: int) -> list[str]:
    fitting = [trial for trial in trials if trial.peak <= mib * MIB]
    best = min(fitting, key=lambda trial: trial.seconds)
    pairs = [
        (attempt(config, f"train.memory={mib}MiB", rates), attempt(config, best.words, rates))
        for _ in range(rounds)
    ]
    gap = max(abs(own - plain) for own, plain in zip(pairs[0][0].losses, trials[0].losses))
    return [
        f"{mib:,}",
        f"{max(own.peak for own, _ in pairs) / MIB:,.0f}",
        f"{median(own.seconds for own, _ in pairs):.2f}",
        f"{median(own.seconds / by_hand.seconds for own, by_hand in pairs):.2f}",
        f"{gap:.0e}",
        " ".join(chosen_for(config, mib, rates) or []),
        best.words,
    ]


def print_residency(config: Path, rates: list[str], rounds: int) -> None:
    ways = ["zero.stage=2", "zero.stage=3", "zero.stage=3 train.memory=auto"]
    common = [*COMMON, "data.micro_batch_seconds=20", *rates]
    runs = [
        [measure(mpirun(RANKS), config, *common, *way.split()) for way in ways]
        for _ in range(rounds)
    ]
    rows = [
        [
            f"`{way}`",
            f"{own[0]['bytes_sent_per_step'] / 1e6:.1f}",
            f"{median(map(step_seconds, own)):.2f}",
        ]
        for way, own in zip(ways, zip(*runs))
    ]
    print_table(["LoRA in micro-batches", "Sent in a step, MB", "Step, s"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--recipes", nargs="+", choices=["lora", "full"], default=["lora", "full"])
    parser.add_argument("--rounds", type=int, default=2)
    args = parser.parse_args()
    with workload("small", 16) as small:
        rates = measured_rates(mpirun(RANKS), small)
        print(*rates, flush=True)
        for recipe in args.recipes:
            config = small / f"{recipe}.toml"
            trials = try_by_hand(config, rates)
            plenty = round(1.25 * trials[0].peak / MIB)
            least = least_budget(config, rates, too_little=1, enough=plenty)
            budgets = [
                round(least * (plenty / least) ** (i / (BUDGETS - 1))) for i in range(BUDGETS)
            ]
            rows = [race(config, mib, trials, rates, args.rounds) for mib in budgets]
            head = ["Peak, MiB", "Step, s", "Over the best by hand", "Losses differ by", "Chosen"]
            print_table([f"{recipe}: budget, MiB", *head, "By hand"], rows)
        print_residency(small / "lora.toml", rates, args.rounds)


if __name__ == "__main__":
    main()
