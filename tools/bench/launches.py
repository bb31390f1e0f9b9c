"""Qwen3-ASR-0.6B on the dry GPU: the launches of a step and of a token, and the host's time."""

import argparse
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import median

from tools.harness import dry_gpu, filler, qwen3_asr
from tools.harness.runs import Figures, print_table, run_quietly

# Enough tokens that the time to load the model does not hide theirs.
TIMED_TOKENS_PER_SECOND = 200


def peer_launches(config: Path, recipe: str) -> int:
    with tempfile.TemporaryDirectory() as work:
        gpu = Path(work) / "gpu"
        words = [sys.executable, "-m", "tools.peers.peer_qwen3_asr", str(config.parent), recipe]
        run_quietly([*dry_gpu.environment(gpu, checks=0), *words, "--dry", "--steps=3"])
        return int(dry_gpu.read_steps(gpu)[-1]["launches"])


def measure(
    programs: list[str], config: Path, recipe: str, rounds: int, steps: int
) -> dict[str, list[list[Figures]]]:
    """Each program's runs, which alternate."""
    runs = defaultdict(list)
    for _ in range(rounds):
        for program in programs:
            with tempfile.TemporaryDirectory() as work:
                settings = filler.RECIPES[recipe]
                runs[program].append(
                    dry_gpu.count_steps(program, config, settings, steps, Path(work), checks=False)
                )
    return runs


def host_milliseconds(runs: list[list[Figures]]) -> list[float]:
    return [1e3 * median(step["host_seconds"] for step in run) for run in runs]


def cells(runs: list[list[Figures]], baseline: list[list[Figures]]) -> list[str]:
    last = runs[-1][-1]
    times = host_milliseconds(runs)
    return [
        str(last["launches"]),
        f"{last['flop'] / 1e12:.3f}",
        f"{max(run[-1]['peak_memory_bytes'] for run in runs) / 2**20:.0f}",
        f"{median(times):.1f} ({min(times):.1f}–{max(times):.1f})",
        f"{median(times) / median(host_milliseconds(baseline)):.2f}",
    ]


def token_rows(programs: list[str], config: Path, rounds: int) -> list[list[str]]:
    rows = []
    for name, merged in (("Adapters merged", "true"), ("Adapters apart", "false")):
        settings = [f"decode.merge_adapters={merged}"]
        runs = defaultdict(list)
        for _ in range(rounds):
            for program in programs:
                runs[program].append(
                    dry_gpu.count_token(config, settings, program, TIMED_TOKENS_PER_SECOND)
                )
        for program, tokens in runs.items():
            times = [1e3 * token["host_seconds"] for token in tokens]
            spread = f"{median(times):.2f} ({min(times):.2f}–{max(times):.2f})"
            rows.append([name, program, f"{tokens[-1]['launches']:.0f}", spread])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", help="another build of the program, to run beside this one")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--no-peer", action="store_true", help="leave out Transformers + PEFT")
    args = parser.parse_args()
    programs = [*([args.against] if args.against else []), "shardvox"]
    rows = []
    with tempfile.TemporaryDirectory() as work:
        config = filler.fill(qwen3_asr.describe("0.6B", Path(work)), zeros=True)
        for recipe in filler.RECIPES:
            runs = measure(programs, config, recipe, args.rounds, args.steps)
            rows += [[recipe, name, *cells(runs[name], runs[programs[0]])] for name in programs]
            if not args.no_peer:
                peer = peer_launches(config, recipe)
                rows.append([recipe, "Transformers + PEFT, decoder alone", str(peer), *[""] * 4])
        tokens = token_rows(programs, config, args.rounds)
    head = ["Launches", "TFLOP", "Peak, MiB", "Host, ms", "Host time over the first program's"]
    print_table(["Recipe", "Program", *head], rows)
    print_table(["A token", "Program", "Launches", "Host, ms"], tokens)


if __name__ == "__main__":
    main()
