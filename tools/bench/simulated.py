"""Rank 0 of jobs of 8 to 1,024 ranks on the dry GPU, with the same work on each rank."""

import argparse
import tempfile
from pathlib import Path
from statistics import median

from tools.harness import filler, qwen3_asr
from tools.harness.runs import print_table
from tools.harness.simulated_ranks import Costs, simulate

MIB = 2**20
CORPUS_CLIPS = 500_000
CASES = {
    "LoRA, stage 2": [*filler.RECIPES["LoRA"], "zero.stage=2"],
    "Everything trains, stage 3": [*filler.RECIPES["Everything trains"], "zero.stage=3"],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, nargs="+", default=[8, 64, 1024])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=30)
    args = parser.parse_args()
    rows = []
    with tempfile.TemporaryDirectory() as work:
        folder = qwen3_asr.describe("0.6B", Path(work))
        filler.write_weights(folder, zeros=True)
        config = filler.write_corpus(folder, filler.WORKLOAD, CORPUS_CLIPS)
        for name, settings in CASES.items():
            runs: dict[int, list[Costs]] = {ranks: [] for ranks in args.ranks}
            for ranks in args.ranks * args.rounds:
                runs[ranks].append(simulate(config, settings, ranks, args.steps, checks=False))
            for ranks, costs in runs.items():
                last = costs[-1]
                cells = [
                    f"{1e3 * median(each.step_seconds for each in costs):.1f}",
                    f"{last.host_bytes / MIB:,.0f}",
                    str(last.open_files),
                    f"{last.device_bytes / MIB:,.0f}",
                    f"{last.planned_device_bytes / last.device_bytes - 1:+.1%}",
                ]
                rows.append([name, f"{ranks:,}", *cells])
    head = ["Host time, ms", "Host memory, MiB", "Open files", "Device memory, MiB", "Plan"]
    print_table(["Run", "Ranks", *head], rows)


if __name__ == "__main__":
    main()
