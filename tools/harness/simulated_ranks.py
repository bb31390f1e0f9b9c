"""What rank 0 of a job of any size costs on the dry GPU, which stands in for the other ranks."""

import ctypes
import signal
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from tools.harness import dry_gpu
from tools.harness.runs import plan, read_metrics

CLIPS_PER_RANK = 12
WARM_UP_STEPS = 5


@dataclass
class Usage:
    """What the process has used so far."""

    steps: int
    cpu_seconds: float  # of its threads
    peak_bytes: int
    open_files: int


@dataclass
class Costs:
    step_seconds: float  # on the host's cores
    host_bytes: int
    open_files: int
    device_bytes: int
    planned_device_bytes: int


def usage_after(steps: int, job: subprocess.Popen[bytes], out: Path) -> Usage:
    deadline = time.monotonic() + 300
    while len(read_metrics(out)) < steps:
        if job.poll() is not None or time.monotonic() > deadline:
            raise RuntimeError(f"shardvox did not reach step {steps}")
        time.sleep(0.05)
    job.send_signal(signal.SIGSTOP)
    process = Path("/proc") / str(job.pid)
    status = dict(line.split(":", 1) for line in (process / "status").read_text().splitlines())
    usage = Usage(
        steps=len(read_metrics(out)),
        cpu_seconds=time.clock_gettime(cpu_clock_of(job.pid)),
        peak_bytes=int(status["VmHWM"].split()[0]) * 1024,
        open_files=len(list((process / "fd").iterdir())),
    )
    job.send_signal(signal.SIGCONT)
    return usage


def cpu_clock_of(pid: int) -> int:
    clock = ctypes.c_int()
    ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock))
    return clock.value


def simulate(config: Path, settings: list[str], ranks: int, steps: int, checks: bool) -> Costs:
    settings = [*settings, "device=cuda", "data.workers=1", "train.epochs=1000"]
    settings.append(f"data.batch_size={CLIPS_PER_RANK * ranks}")
    planned = plan(config, f"--ranks={ranks}", *settings)
    splits = " ".join(map(str, planned["ranks_by_level"]))
    with tempfile.TemporaryDirectory() as work:
        gpu, out = Path(work) / "gpu", Path(work) / "run"
        words = dry_gpu.environment(
            gpu, simulated_ranks=ranks, split_sizes=splits, checks=int(checks)
        )
        words += ["shardvox", "train", str(config), f"output_dir={out}", *settings]
        with tempfile.TemporaryFile("w+") as log, subprocess.Popen(words, stderr=log) as job:
            try:
                first = usage_after(WARM_UP_STEPS, job, out)
                last = usage_after(first.steps + steps, job, out)
            except RuntimeError as error:
                log.seek(0)
                error.add_note(log.read())
                raise
            finally:
                job.kill()
        device_bytes = read_metrics(out)[-1]["peak_memory_bytes"]
    return Costs(
        step_seconds=(last.cpu_seconds - first.cpu_seconds) / (last.steps - first.steps),
        host_bytes=last.peak_bytes,
        open_files=min(first.open_files, last.open_files),  # a clip may be open just then
        device_bytes=device_bytes,
        planned_device_bytes=planned["peak_memory_bytes"] - planned["gpu_library_bytes"],
    )
