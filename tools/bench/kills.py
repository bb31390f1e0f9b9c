"""Kill a run at seeded random moments, and check that it loses only the unsaved steps."""

import argparse
import contextlib
import os
import random
import signal
import subprocess
import time
from pathlib import Path

from tools.bench.runs import mpirun, rank_processes, read_metrics, run_shardvox, workload

SETTINGS = [
    "zero.stage=3",
    "data.shuffle=true",
    "lora.dropout=0.1",
    "data.batch_size=3",
    "optim.lr=1e-3",
]
STEPS_PER_KILL = 8


def newest_checkpoint(out: Path) -> int:
    return max((int(path.name[5:]) for path in out.glob("checkpoints/*")), default=0)


def kill_once(config: Path, out: Path, settings: list[str], rng: random.Random) -> bool:
    """Returns whether a save was in progress."""
    start = newest_checkpoint(out)
    target = max(start, len(read_metrics(out))) + rng.randint(1, 3)
    words = [*mpirun(2, 120), "shardvox", "train", str(config), f"output_dir={out}", *settings]
    with subprocess.Popen(
        words, stderr=subprocess.PIPE, stdin=subprocess.DEVNULL, text=True
    ) as job:
        pids: list[int] = []
        while len(read_metrics(out)) < target and job.poll() is None:
            pids = pids if len(pids) == 2 else list(rank_processes(out).values())
            time.sleep(0.002)
        time.sleep(rng.uniform(0, 0.06))
        seen = newest_checkpoint(out)
        for pid in [*pids, job.pid]:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        log = job.communicate()[1]
    if job.returncode != -signal.SIGKILL or "damaged" in log:
        raise RuntimeError(f"the run did not last until its kill:\n{log}")
    if start > 0 and f"resuming after step {start}\n" not in log:
        raise RuntimeError(f"the run did not resume after step {start}:\n{log}")
    if newest_checkpoint(out) < seen:
        raise RuntimeError(f"the checkpoint of step {seen} was lost")
    for checkpoint in out.glob("checkpoints/*"):
        subprocess.run(
            ["xxhsum", "--quiet", "-c", "CHECKSUMS"],
            cwd=checkpoint,
            check=True,
            capture_output=True,
        )
    return any(out.glob(".scratch/*/step-*"))


def survive(toy: Path, work: Path, kills: int, seed: int = 0) -> int:
    """Raises unless the curve is the unbroken one bit for bit. Returns the kills during a save."""
    config = toy / "lora.toml"
    settings = [*SETTINGS, f"train.max_steps={STEPS_PER_KILL * kills + 20}"]
    unbroken = run_shardvox(mpirun(2), config, work / "unbroken", *settings)
    settings.append("checkpoint.every_steps=2")
    rng = random.Random(seed)
    during_save = sum(kill_once(config, work / "killed", settings, rng) for _ in range(kills))
    if run_shardvox(mpirun(2), config, work / "killed", *settings)["loss"] != unbroken["loss"]:
        raise RuntimeError("the losses differ from the unbroken run's")
    return during_save


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    with workload("toy") as toy:
        during_save = survive(toy, toy, args.kills, args.seed)
    print(f"{args.kills} kills, {during_save} during a save: every loss equals the unbroken run's")


if __name__ == "__main__":
    main()
