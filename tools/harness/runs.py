"""Starting Shardvox and its peers, and reading what they report."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
PEER = ROOT / "tools/peers/peer_train.py"
Figures = dict[str, Any]


def mpirun(ranks: int, timeout: int = 1800, bind_to: str = "none") -> list[str]:
    """For ranks on this host. By default they are bound to no core, like the peers' ranks."""
    return [
        *("mpirun", "--allow-run-as-root", "--oversubscribe", "--timeout", str(timeout)),
        *(
            "--mca",
            "pml",
            "ob1",
            "--mca",
            "btl",
            "self,vader",
            "--bind-to",
            bind_to,
            "-n",
            str(ranks),
        ),
    ]


def read_metrics(folder: Path) -> list[Figures]:
    """The whole lines, since the run may be writing."""
    path = folder / "metrics.jsonl"
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [json.loads(line) for line in lines]


def rank_processes(folder: Path) -> dict[int, int]:
    """The process of each rank that was started with this output_dir."""
    found = {}
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            words = (process / "cmdline").read_bytes().split(b"\0")
            if words[0].endswith(b"shardvox") and os.fsencode(f"output_dir={folder}") in words:
                entries = (process / "environ").read_bytes().split(b"\0")
                ranks = [e.split(b"=")[1] for e in entries if e.startswith(b"PMIX_RANK=")]
                found[int(ranks[0]) if ranks else 0] = int(process.name)
    return found


def run_quietly(words: list[str], env: dict[str, str] | None = None) -> str:
    result = subprocess.run(
        words,
        capture_output=True,
        text=True,
        timeout=1900,
        env={**os.environ, **(env or {})},
        stdin=subprocess.DEVNULL,
    )
    if result.returncode != 0:
        raise RuntimeError(
            f"{' '.join(words)} failed:\n{result.stdout[-3000:]}{result.stderr[-3000:]}"
        )
    return result.stdout


def run_shardvox(
    launcher: list[str], config: Path, out: Path, *settings: str, program: str = "shardvox"
) -> Figures:
    """summary.json, with each step's `loss`, `grad_norm` and whole line."""
    run_quietly([*launcher, program, "train", str(config), f"output_dir={out}", *settings])
    lines = [line for line in read_metrics(out) if "loss" in line]
    columns = {name: [line[name] for line in lines] for name in ("loss", "grad_norm")}
    return {**json.loads((out / "summary.json").read_text()), **columns, "lines": lines}


def plan(config: Path, *words: str) -> Figures:
    figures: Figures = json.loads(run_quietly(["shardvox", "plan", str(config), "--json", *words]))
    return figures


def evaluate(model: str | Path, manifest: Path, *settings: str) -> list[Figures]:
    """The lines of `eval --hypotheses`."""
    with tempfile.TemporaryDirectory() as work:
        out = Path(work) / "out.jsonl"
        run_quietly(
            ["shardvox", "eval", str(model), str(manifest), f"--hypotheses={out}", *settings]
        )
        return [json.loads(line) for line in out.read_text().splitlines()]


def measured_rates(launcher: list[str], folder: Path, *settings: str) -> list[str]:
    """What `doctor` finds for ranks of one thread, as settings."""
    words = ["shardvox", "doctor", "--json", f"output_dir={folder}", "threads=1", *settings]
    rates = json.loads(run_quietly([*launcher, *words]))["rates"]
    return [f"rates.{name}={rate}" for name, rate in rates.items()]


def first_steps(
    program: list[str], config: Path, out: Path, settings: list[str], steps: int
) -> list[Figures]:
    """Their lines. The run is then killed, since a large checkpoint would take longer than they."""
    words = [*program, "train", str(config), f"output_dir={out}", *settings]
    deadline = time.monotonic() + 300
    with tempfile.TemporaryFile("w+") as log, subprocess.Popen(words, stderr=log) as job:
        while len(lines := read_metrics(out)) < steps:
            if job.poll() is not None or time.monotonic() > deadline:
                job.kill()
                log.seek(0)
                raise RuntimeError(f"shardvox did not reach step {steps}:\n{log.read()}")
            time.sleep(0.05)
        job.kill()
    return lines[:steps]


def torchrun(ranks: int) -> list[str]:
    """On a port that is free, since several may run at once."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        address, port = server.getsockname()
    options = [f"--master-addr={address}", f"--master-port={port}", f"--nproc-per-node={ranks}"]
    return [sys.executable, "-m", "torch.distributed.run", *options]


def peer_environment(gpus: bool = False) -> dict[str, str]:
    return {
        "OMP_NUM_THREADS": "1",
        "GLOO_SOCKET_IFNAME": "lo",
        "PYTHONDONTWRITEBYTECODE": "",  # or the peer would compile its libraries at every start
        **({} if gpus else {"DS_ACCELERATOR": "cpu", "CUDA_VISIBLE_DEVICES": ""}),
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",  # DeepSpeed needs ninja
    }


def run_peer(config: Path, ranks: int, *options: str, gpus: bool = False) -> Figures:
    words = [*torchrun(ranks), str(PEER), str(config), *options]
    figures: Figures = json.loads(run_quietly(words, peer_environment(gpus)).splitlines()[-1])
    return figures


@contextlib.contextmanager
def workload(shape: str, utterances: int = 256) -> Iterator[Path]:
    """One of make_workload.py's, in a folder that is removed afterwards."""
    with tempfile.TemporaryDirectory() as work:
        script = str(ROOT / "tools/harness/make_workload.py")
        run_quietly([sys.executable, script, shape, work, f"--utterances={utterances}"])
        yield Path(work)


def peak_of(words: list[str]) -> int:
    """The most bytes that a command had resident."""
    with subprocess.Popen(words, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        raise RuntimeError(f"{' '.join(words)} failed")
    return usage.ru_maxrss * 1024


def measure(
    launcher: list[str], config: Path, *settings: str, program: str = "shardvox"
) -> Figures:
    """A run with one thread a rank, of which only the figures are kept."""
    out = config.parent / "run"
    try:
        return run_shardvox(launcher, config, out, "threads=1", *settings, program=program)
    finally:
        shutil.rmtree(out, ignore_errors=True)


def step_seconds(figures: Figures) -> float:
    """The mean, without the first step."""
    times = [float(line["step_seconds"]) for line in figures["lines"][1:]]
    return sum(times) / len(times)


def print_table(head: list[str], rows: list[list[str]]) -> None:
    for row in (head, ["---"] * len(head), *rows):
        print("| " + " | ".join(row) + " |")
    print(flush=True)
