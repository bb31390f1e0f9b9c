"""End runs and exports at seeded random moments, and check that only unsaved steps are lost."""

import argparse
import collections
import contextlib
import json
import os
import random
import shutil
import signal
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from tools.harness.runs import (
    mpirun,
    print_table,
    rank_processes,
    read_metrics,
    run_quietly,
    run_shardvox,
    workload,
)

RANKS = 2
STEPS_PER_SAVE = 2
STEPS_PER_VALIDATION = 3
SETTINGS = [
    "zero.stage=3",
    "data.shuffle=true",
    "lora.dropout=0.1",
    "data.batch_size=3",
    "optim.lr=1e-3",
    "data.valid_fraction=0.02",
    "valid.at_start=false",
    "valid.every_epochs=0",
    f"valid.every_steps={STEPS_PER_VALIDATION}",
    "valid.decode=true",
    "decode.max_tokens_per_second=0",
]
SAVED_BUT_UNFINISHED = 75
LONGEST_DELAY_SECONDS = 0.06
LONGEST_EXPORT_DELAY_SECONDS = 0.01
POLL_SECONDS = 0.002
KILLS_PER_RUN = 100


def newest_checkpoint(out: Path) -> int:
    return max((int(path.name.removeprefix("step-")) for path in checkpoints(out)), default=0)


def checkpoints(out: Path) -> list[Path]:
    return sorted(out.glob("checkpoints/*"))


def last_step(out: Path) -> int:
    return max((int(line["step"]) for line in read_metrics(out)), default=0)


def is_whole(checkpoint: Path) -> bool:
    """By `xxhsum`. While it gets its scores, the second list may be the one that holds."""
    checks = (["xxhsum", "-c", name] for name in ("CHECKSUMS", "CHECKSUMS.next"))
    return any(
        subprocess.run(words, cwd=checkpoint, capture_output=True).returncode == 0
        for words in checks
    )


def contents(folder: Path) -> dict[Path, bytes]:
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder): path.read_bytes() for path in files}


class Victim:
    """One run. Each way to end it returns where that caught it, and raises if work was lost."""

    def __init__(self, toy: Path, work: Path, rng: random.Random) -> None:
        self.config = toy / "lora.toml"
        self.work = work
        self.out = work / "killed"
        self.rng = rng
        self.settings = [*SETTINGS, f"checkpoint.every_steps={STEPS_PER_SAVE}"]

    def end_after(self, step: int, end: Callable[[int, list[int]], None]) -> int:
        """Calls `end` with the processes of mpirun and of the ranks, and returns the status."""
        start = newest_checkpoint(self.out)
        words = [*mpirun(RANKS, 120), "shardvox", "train", str(self.config)]
        words += [f"output_dir={self.out}", *self.settings, "train.max_steps=1000000"]
        with subprocess.Popen(
            words, stderr=subprocess.PIPE, stdin=subprocess.DEVNULL, text=True
        ) as job:
            while last_step(self.out) < step and job.poll() is None:
                time.sleep(POLL_SECONDS)
            ranks = list(rank_processes(self.out).values())
            time.sleep(self.rng.uniform(0, LONGEST_DELAY_SECONDS))
            seen = newest_checkpoint(self.out)
            if job.poll() is None:
                end(job.pid, ranks)
            log = job.communicate()[1]
        if job.returncode not in (-signal.SIGKILL, SAVED_BUT_UNFINISHED) or "damaged" in log:
            raise RuntimeError(f"the run did not last until its end:\n{log}")
        if start > 0 and f"resuming after step {start}\n" not in log:
            raise RuntimeError(f"the run did not resume after step {start}:\n{log}")
        if newest_checkpoint(self.out) < seen:
            raise RuntimeError(f"the checkpoint of step {seen} was lost")
        if not all(map(is_whole, checkpoints(self.out))):
            raise RuntimeError(f"a checkpoint in {self.out} is damaged")
        return job.returncode

    def kill(self) -> str:
        def kill_all(launcher: int, ranks: list[int]) -> None:
            for process in [*ranks, launcher]:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(process, signal.SIGKILL)

        self.end_after(last_step(self.out) + self.rng.randint(1, STEPS_PER_VALIDATION), kill_all)
        return "SIGKILL in a save" if any(self.out.glob(".scratch/*/step-*")) else "SIGKILL"

    def signal_a_validation(self) -> str:
        number = self.rng.choice([signal.SIGUSR1, signal.SIGTERM, signal.SIGINT])
        step = (last_step(self.out) // STEPS_PER_VALIDATION + 1) * STEPS_PER_VALIDATION
        status = self.end_after(step, lambda _, ranks: os.kill(self.rng.choice(ranks), number))
        if status != SAVED_BUT_UNFINISHED or newest_checkpoint(self.out) != last_step(self.out):
            raise RuntimeError(f"{number.name} did not save step {last_step(self.out)}")
        index = json.loads((checkpoints(self.out)[-1] / "checkpoint.json").read_text())
        was_validating = index["step"] == step and index["progress"]["owes_validation"]
        return "A signal in a validation" if was_validating else "A signal in a step"

    def signal_an_export(self) -> str:
        number = self.rng.choice([signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
        exports = self.work / "exports"
        shutil.rmtree(exports, ignore_errors=True)
        exports.mkdir()
        out = exports / "model"
        words = ["shardvox", "export", str(checkpoints(self.out)[-1]), str(out), "--merge"]
        with subprocess.Popen(words, stderr=subprocess.DEVNULL) as export:
            while not any(exports.iterdir()) and export.poll() is None:
                time.sleep(POLL_SECONDS)
            time.sleep(self.rng.uniform(0, LONGEST_EXPORT_DELAY_SECONDS))
            export.send_signal(number)
        if number != signal.SIGKILL and set(exports.iterdir()) - {out}:
            raise RuntimeError(f"{number.name} left a partial export")
        written = contents(out)
        shutil.rmtree(out, ignore_errors=True)
        run_quietly(words)
        if list(exports.iterdir()) != [out] or written not in ({}, contents(out)):
            raise RuntimeError(f"{number.name} damaged an export")
        return "A signal after an export" if written else "A signal in an export"

    def finish(self) -> None:
        """Raises unless the losses and scores are the unbroken run's, bit for bit."""
        steps = f"train.max_steps={last_step(self.out) + 1}"
        unbroken = self.work / "unbroken"
        run_shardvox(mpirun(RANKS), self.config, unbroken, *SETTINGS, steps)
        run_shardvox(mpirun(RANKS), self.config, self.out, *self.settings, steps)
        keys = ("step", "loss", "valid_loss", "valid_wer")
        histories = [
            [[line.get(key) for key in keys] for line in read_metrics(folder)]
            for folder in (unbroken, self.out)
        ]
        if histories[0] != histories[1]:
            raise RuntimeError("the losses or scores differ from the unbroken run's")


def survive(toy: Path, work: Path, kills: int, seed: int = 0) -> collections.Counter[str]:
    """Returns how many kills caught the run where."""
    victim = Victim(toy, work, random.Random(seed))
    # The signal comes before the export, which needs a checkpoint.
    cycle = [victim.signal_a_validation, *[victim.kill] * 6, victim.signal_an_export]
    moments = collections.Counter(cycle[kill % len(cycle)]() for kill in range(kills))
    victim.finish()
    return moments


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=KILLS_PER_RUN)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    moments: collections.Counter[str] = collections.Counter()
    with workload("toy") as toy:
        for done in range(0, args.kills, KILLS_PER_RUN):
            kills = min(KILLS_PER_RUN, args.kills - done)
            moments += survive(toy, toy / f"run-{done}", kills, args.seed + done)
            print(f"{done + kills} kills: the losses and scores are the unbroken run's", flush=True)
    print_table(["Moment", "Kills"], [[name, str(count)] for name, count in moments.items()])


if __name__ == "__main__":
    main()
