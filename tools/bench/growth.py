"""Time and peak memory at a usual size of each input and at ten times it, under caps on both."""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path

from tools.harness import large_inputs
from tools.harness.capped import MOST_ADDRESS_BYTES, MOST_SECONDS, TIMED_OUT, capped
from tools.harness.runs import print_table, workload

MIB = 2**20

# What is counted, its usual number, and what writes the input and gives the command.
CASES: dict[str, tuple[str, int, Callable[[Path, Path, int], large_inputs.Words]]] = {
    "english": ("Words of a recording that is scored", 1_800, large_inputs.english),
    "chinese": ("Chinese characters of one", 10_000, large_inputs.chinese),
    "hotwords": ("Clips, and hotwords for all of them", 1_000, large_inputs.hotwords),
    "room": ("Minutes of a file in `augment.rooms`", 12, large_inputs.room),
    "audiobook": ("Minutes of an `.m4b`", 72, large_inputs.audiobook),
    "aliases": ("Aliases of 100 kB in a recipe", 1_000, large_inputs.aliases),
    "parquet": ("Row groups of 8 MiB, with `train.memory=400MiB`", 8, large_inputs.parquet),
}


def measured_row(toy: Path, case: str, factor: int) -> list[str]:
    title, usual, prepare = CASES[case]
    with tempfile.TemporaryDirectory() as folder:
        usage = capped(*prepare(toy, Path(folder), usual * factor))
    status = "stopped" if usage.status == TIMED_OUT else str(usage.status)
    figures = [f"{usage.seconds:.1f}", f"{usage.cpu_seconds:.1f}", f"{usage.peak_bytes / MIB:,.0f}"]
    return [title if factor == 1 else "", f"{usual * factor:,}", *figures, status]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    cases = parser.parse_args().cases
    with workload("toy", 16) as toy:
        rows = [measured_row(toy, case, factor) for case in cases for factor in (1, 10)]
    print_table(["Input", "Size", "Time, s", "CPU time, s", "Peak, MiB", "Status"], rows)
    print(f"The caps are {MOST_SECONDS} s, and {MOST_ADDRESS_BYTES / 1e9:.0f} GB of address space.")


if __name__ == "__main__":
    main()
