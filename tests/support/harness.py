"""Running the real program, under the real mpirun."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

from tools.harness.runs import ROOT, mpirun, rank_processes, read_metrics

TIMEOUT = 300
LAST_STEP = "checkpoint.final=last"  # for a test of the model that the last validation saw
Word = str | Path


def command(*words: Word, ranks: int = 1) -> list[str]:
    launcher = mpirun(ranks, TIMEOUT) if ranks > 1 else []
    return [*launcher, "shardvox", *map(str, words)]


def shardvox(
    *words: Word, ranks: int = 1, status: int = 0, env: dict[str, str] | None = None, **options: Any
) -> subprocess.CompletedProcess[str]:
    result = subprocess.run(
        command(*words, ranks=ranks),
        capture_output=True,
        text=True,
        timeout=TIMEOUT + 10,
        env={**os.environ, **(env or {})},
        **options,
    )
    assert result.returncode == status, result.stderr
    return result


def refused(*words: Word, saying: str, ranks: int = 1, **options: Any) -> str:
    """Checks for status 2 and one message, and returns that message."""
    result = shardvox(*words, ranks=ranks, status=2, **options)
    errors = [line for line in result.stderr.splitlines() if " error: " in line]
    assert len(errors) == 1, result.stderr
    assert saying in errors[0]
    assert result.stdout == ""
    return errors[0]


@dataclass
class Run:
    folder: Path
    log: str = ""

    @property
    def steps(self) -> list[dict[str, Any]]:
        return [line for line in read_metrics(self.folder) if "loss" in line]

    @property
    def validations(self) -> list[dict[str, Any]]:
        return [line for line in read_metrics(self.folder) if "valid_loss" in line]

    def column(self, name: str) -> list[Any]:
        return [line[name] for line in self.steps]

    @property
    def losses(self) -> list[float]:
        return self.column("loss")

    @property
    def summary(self) -> dict[str, Any]:
        return json.loads((self.folder / "summary.json").read_text())

    @property
    def checkpoints(self) -> list[int]:
        return sorted(int(path.name[5:]) for path in self.folder.glob("checkpoints/*"))

    def checkpoint(self, step: int) -> Path:
        return self.folder / "checkpoints" / f"step-{step:08}"

    @property
    def final(self) -> Path:
        return self.folder / "final"


def train(config: Path, out: Path, *settings: str, **options: Any) -> Run:
    return Run(out, shardvox("train", config, f"output_dir={out}", *settings, **options).stderr)


def near(expected: list[float], tolerance: float = 1e-4) -> Any:
    assert len(expected) > 0, "nothing to compare with, as from a run that wrote no metrics"
    return pytest.approx(expected, abs=tolerance, rel=0)


def first_is_quick(cases: Iterable[Any]) -> list[Any]:
    """For a slow test: the cases after the first run with the reference tests."""
    first, *others = (case if isinstance(case, tuple) else (case,) for case in cases)
    slow = [pytest.param(*case, marks=pytest.mark.reference) for case in others]
    return [pytest.param(*first), *slow]


def wait_until(condition: Callable[[], object], seconds: float = 60) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.005)


class Job:
    """A training run in the background."""

    def __init__(self, words: list[str], out: Path) -> None:
        self.run = Run(out)
        self.log = out.with_suffix(".log")
        with self.log.open("w") as log:
            self.process = subprocess.Popen(words, stderr=log, stdin=subprocess.DEVNULL)

    def reach(self, step: int) -> None:
        wait_until(lambda: len(self.run.steps) >= step or self.process.poll() is not None)
        assert self.process.poll() is None, self.log.read_text()

    def signal_rank(self, rank: int, number: int) -> None:
        os.kill(rank_processes(self.run.folder)[rank], number)

    def kill(self) -> None:
        self.process.kill()
        for pid in rank_processes(self.run.folder).values():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self.process.wait()

    def end(self, seconds: float = 60) -> tuple[int, str]:
        return self.process.wait(seconds), self.log.read_text()


@contextlib.contextmanager
def started(
    config: Path, out: Path, *settings: str, ranks: int = 2, launcher: list[str] | None = None
) -> Iterator[Job]:
    words = command("train", config, f"output_dir={out}", *settings, ranks=1 if launcher else ranks)
    job = Job([*(launcher or []), *words], out)
    try:
        yield job
    finally:
        job.kill()


def make_workload(shape: str, folder: Path, utterances: int) -> Path:
    script = ROOT / "tools/harness/make_workload.py"
    words = [sys.executable, script, shape, folder, f"--utterances={utterances}"]
    subprocess.run(words, check=True, capture_output=True)
    return folder


def rows_of(manifest: Path) -> list[dict[str, Any]]:
    """A manifest's lines, with absolute audio paths."""
    rows = [json.loads(line) for line in manifest.read_text().splitlines()]
    return [{**row, "source": str(manifest.parent / row["source"])} for row in rows]


def write_manifest(path: Path, rows: list[dict[str, Any]]) -> Path:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def edit_json(path: Path, **changes: Any) -> None:
    path.write_text(json.dumps({**json.loads(path.read_text()), **changes}))
