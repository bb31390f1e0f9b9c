"""Signals, dead ranks, full disks and values that are not finite."""

import os
import re
import resource
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import pytest
from safetensors.torch import load_file, save_file

from tests.support.harness import command, rows_of, started, train, write_manifest
from tools.harness.runs import mpirun

ENDLESS = ["train.max_steps=100000", "zero.stage=3"]
SECOND_RANK = f"rank 1 on {socket.gethostname()}"


@pytest.mark.parametrize(
    ("number", "target"),
    [(signal.SIGUSR1, "mpirun"), (signal.SIGUSR1, "rank"), (signal.SIGTERM, "rank")],
)
def test_a_signal_saves_and_exits_with_75(
    toy: Path, tmp_path: Path, number: int, target: str
) -> None:
    with started(toy / "lora.toml", tmp_path / "run", *ENDLESS) as job:
        job.reach(3)
        if target == "rank":
            job.signal_rank(1, number)
        else:
            job.process.send_signal(number)
        assert job.end()[0] == 75
    done = len(job.run.steps)
    assert job.run.checkpoints == [done]
    assert not job.run.final.exists()
    assert (
        f"resuming after step {done}\n"
        in train(toy / "lora.toml", job.run.folder, f"train.max_steps={done + 1}").log
    )


@pytest.mark.parametrize("late", ["false", "true"])
def test_a_time_limit_saves_and_exits_with_75(toy: Path, tmp_path: Path, late: str) -> None:
    run = train(
        toy / "lora.toml",
        tmp_path / "run",
        *ENDLESS,
        "train.max_hours=0.0003",
        f"train.read_loss_late={late}",
        ranks=2,
        status=75,
    )
    assert run.checkpoints == [len(run.steps)]
    assert run.summary["finished"] is False


@pytest.mark.parametrize(
    ("number", "saying"),
    [
        (signal.SIGSEGV, "crashed with SIGSEGV while "),
        (signal.SIGKILL, "was lost while "),
        (signal.SIGSTOP, "stopped answering"),
    ],
)
def test_a_dead_rank_ends_the_job_and_is_named(
    toy: Path, tmp_path: Path, number: int, saying: str
) -> None:
    with started(toy / "lora.toml", tmp_path / "run", *ENDLESS, "train.timeout_seconds=10") as job:
        job.reach(3)
        job.signal_rank(1, number)
        status, log = job.end()
    assert status not in (0, 2, 75)
    assert f"{SECOND_RANK} {saying}" in log


def test_a_rank_stuck_on_a_file_ends_the_job(toy: Path, tmp_path: Path) -> None:
    rows = rows_of(toy / "few.jsonl")[:1]
    audio = Path(shutil.copy(rows[0]["source"], tmp_path / "stuck.wav"))
    rows += [{"source": str(audio), "target": "a"}, *rows_of(toy / "few.jsonl")[1:]]
    manifest = write_manifest(tmp_path / "a.jsonl", rows)
    settings = [f"data.train={manifest}", "train.timeout_seconds=5", "train.max_steps=9999"]
    with started(toy / "lora.toml", tmp_path / "run", *settings) as job:
        job.reach(1)
        os.mkfifo(tmp_path / "pipe")
        (tmp_path / "pipe").rename(audio)
        status, log = job.end()
    assert status == 1
    assert re.search(r"rank \d on .* made no progress.*loading the data of step", log), log


def test_running_out_of_memory_is_named(toy: Path, tmp_path: Path) -> None:
    def limit() -> None:
        resource.setrlimit(resource.RLIMIT_DATA, (3 << 30, 3 << 30))

    huge = ["model.init=[]", "model.projector.hidden=1000000", "model.projector.stack=100"]
    run = train(toy / "lora.toml", tmp_path / "run", *huge, ranks=2, status=1, preexec_fn=limit)
    assert "warning: this run will probably not fit" in run.log
    assert (
        "failed while allocating the parameters: out of memory. Tried to allocate 17.9 GiB"
        in run.log
    )
    assert "gradients 9.1 GiB" in run.log


def test_a_disk_that_takes_no_more_costs_no_checkpoint(toy: Path, tmp_path: Path) -> None:
    def limit() -> None:
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    config, out = toy / "lora.toml", tmp_path / "run"
    settings = ["checkpoint.every_steps=2", "checkpoint.keep_last=1"]
    train(config, out, *settings, "train.max_steps=2")
    run = train(config, out, *settings, status=1, preexec_fn=limit)
    assert "rank-00000.safetensors: File too large" in run.log
    assert run.checkpoints == [2]
    assert train(config, out, *settings).losses == train(config, tmp_path / "unbroken").losses


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_run_of_non_finite_steps_names_the_unit_and_the_utterances(
    own_toy: Path, tmp_path: Path, precision: str
) -> None:
    weights = load_file(own_toy / "decoder/model.safetensors")
    weights["model.layers.1.mlp.down_proj.weight"][3, 3] = float("inf")
    save_file(weights, own_toy / "decoder/model.safetensors")
    run = train(
        own_toy / "lora.toml",
        tmp_path / "run",
        *ENDLESS,
        f"train.precision={precision}",
        "fp16.initial_scale_power=3",
        f"train.read_loss_late={str(precision == 'fp16').lower()}",
        ranks=2,
        status=1,
    )
    assert run.column("skipped") == [True] * 5
    assert run.log.count("in the forward pass of decoder.model.layers.1, on rank") == 1
    assert "with the utterances utt0003" in run.log


def test_ranks_with_different_settings_are_told_so(toy: Path, tmp_path: Path) -> None:
    words = command("train", toy / "lora.toml", f"output_dir={tmp_path}")
    result = subprocess.run(
        [*mpirun(1, 60), *words, ":", "-n", "1", *words, "optim.lr=0.5"],
        capture_output=True,
        text=True,
    )
    assert result.returncode == 2
    assert "optim.lr differs between ranks" in result.stderr


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
def test_a_binding_that_leaves_cores_idle_gets_a_warning(toy: Path, tmp_path: Path) -> None:
    env = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    logs = {}
    for binding in ("hwthread", "none"):
        words = command(
            "train", toy / "lora.toml", f"output_dir={tmp_path / binding}", "train.max_steps=0"
        )
        logs[binding] = subprocess.run(
            [*mpirun(1, 60, binding), *words],
            capture_output=True,
            text=True,
            check=True,
            env=env,
        ).stderr
    assert "--bind-to none" in logs["hwthread"]
    assert "threads per rank: 1," in logs["hwthread"]
    assert "warning" not in logs["none"]
