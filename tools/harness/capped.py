"""Runs a command under caps on its time and its address space, and measures it."""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

MOST_SECONDS = 90
MOST_ADDRESS_BYTES = 6 * 10**9
TIMED_OUT = 124


@dataclass
class Usage:
    status: int
    seconds: float
    cpu_seconds: float
    peak_bytes: int
    output: str
    log: str


def capped(*words: str | Path) -> Usage:
    """Through a small process, since a child's peak starts at its parent's size."""
    with tempfile.NamedTemporaryFile("r") as figures:
        result = subprocess.run(
            [sys.executable, "-I", "-S", __file__, figures.name, *words],
            capture_output=True,
            text=True,
            stdin=subprocess.DEVNULL,
            # Or each thread would reserve a heap of its own, on a machine with many cores.
            env={"MALLOC_ARENA_MAX": "16", **os.environ},
        )
        return Usage(**json.load(figures), output=result.stdout, log=result.stderr)


def main() -> None:
    figures, *words = sys.argv[1:]
    resource.setrlimit(resource.RLIMIT_AS, (MOST_ADDRESS_BYTES, MOST_ADDRESS_BYTES))
    start = time.perf_counter()
    status = subprocess.run(["timeout", "--kill-after=5", str(MOST_SECONDS), *words]).returncode
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    measured = {
        "status": status,
        "seconds": time.perf_counter() - start,
        "cpu_seconds": used.ru_utime + used.ru_stime,
        "peak_bytes": used.ru_maxrss * 1024,
    }
    Path(figures).write_text(json.dumps(measured))


if __name__ == "__main__":
    main()
