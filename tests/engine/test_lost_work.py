"""What could cost a run its work: a failing validation, a signal in one, and damaged files."""

import os
import resource
import shutil
import signal
from pathlib import Path

import pytest
import soundfile

from tests.support.harness import (
    LAST_STEP,
    refused,
    rows_of,
    shardvox,
    started,
    train,
    wait_until,
    write_manifest,
)
from tools.harness.runs import mpirun

ENDLESS = "train.max_steps=100000"


def flac_set(toy: Path, folder: Path) -> tuple[str, Path]:
    """The setting for a validation set, and its one FLAC file."""
    rows = rows_of(toy / "held.jsonl")
    flac = folder / "clip.flac"
    soundfile.write(flac, *soundfile.read(rows[2]["source"]))
    rows[2]["source"] = str(flac)
    return f"data.valid={write_manifest(folder / 'valid.jsonl', rows)}", flac


def cut_in_half(path: Path) -> None:
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def test_a_cut_file_in_the_validation_set_shows_before_training(toy: Path, tmp_path: Path) -> None:
    valid, flac = flac_set(toy, tmp_path)
    cut_in_half(flac)
    words = ["train", toy / "lora.toml", f"output_dir={tmp_path / 'run'}", valid]
    refused(*words, "valid.at_start=false", saying="clip.flac", ranks=2)
    assert (tmp_path / "run/metrics.jsonl").read_text() == ""


def test_the_save_that_is_due_comes_before_a_validation_that_fails(
    toy: Path, tmp_path: Path
) -> None:
    valid, flac = flac_set(toy, tmp_path)
    whole = flac.read_bytes()
    settings = [valid, "valid.every_epochs=0", "data.batch_size=2", "train.max_steps=60", LAST_STEP]
    with started(toy / "lora.toml", tmp_path / "run", *settings) as job:
        job.reach(1)
        cut_in_half(flac)
        status, log = job.end()
    assert status == 2
    assert "clip.flac" in log
    assert job.run.checkpoints == [60]
    assert not job.run.final.exists()

    flac.write_bytes(whole)
    run = train(toy / "lora.toml", job.run.folder, *settings)
    assert [line["step"] for line in run.validations] == [60]
    assert run.column("step") == list(range(1, 61))
    assert run.summary["after"]["valid"]["loss"] == run.validations[0]["valid_loss"]


@pytest.mark.parametrize("decodes", ["false", "true"])
def test_a_signal_ends_a_validation_and_the_resume_does_it(
    toy: Path, tmp_path: Path, decodes: str
) -> None:
    """The long set would take many minutes."""
    rows = [{**row, "key": ""} for row in rows_of(toy / "train.jsonl")]
    count = 200 if decodes == "true" else 2000
    long = write_manifest(tmp_path / "long.jsonl", rows * (count // 200 + 1))
    settings = ["valid.at_start=false", "valid.every_steps=2", f"valid.decode={decodes}"]
    settings += ["train.max_steps=3", "decode.batch_size=1", "decode.max_repeats=0"]
    settings.append("data.allow_overlap=true")
    with started(toy / "lora.toml", tmp_path / "run", *settings, f"data.valid={long}") as job:
        job.reach(2)
        job.process.send_signal(signal.SIGUSR1)
        assert job.end()[0] == 75
    assert job.run.checkpoints == [2]
    assert job.run.validations == []

    short = [f"data.valid={toy / 'held.jsonl'}", "decode.max_tokens_per_second=0"]
    run = train(toy / "lora.toml", job.run.folder, *settings, *short)
    assert [line["step"] for line in run.validations] == [2, 3]


def test_ctrl_c_saves_and_says_so(toy: Path, tmp_path: Path) -> None:
    with started(toy / "lora.toml", tmp_path / "run", ENDLESS, ranks=1) as job:
        job.reach(2)
        job.process.send_signal(signal.SIGINT)
        status, log = job.end()
    assert status == 75
    assert "another Ctrl-C ends at once" in log
    assert job.run.checkpoints == [len(job.run.steps)]


def test_a_second_ctrl_c_ends_at_once(toy: Path, tmp_path: Path) -> None:
    """A step of this size outlasts the two signals."""
    long_steps = [ENDLESS, "data.batch_size=128", "data.micro_batch_seconds=60"]
    with started(toy / "lora.toml", tmp_path / "run", *long_steps, ranks=1) as job:
        job.reach(1)
        job.process.send_signal(signal.SIGINT)
        wait_until(lambda: "another Ctrl-C" in job.log.read_text())
        job.process.send_signal(signal.SIGINT)
        assert job.end()[0] == -signal.SIGINT


@pytest.mark.reference
def test_ctrl_c_under_mpirun_saves_within_its_grace_time(toy: Path, tmp_path: Path) -> None:
    launcher = [*mpirun(2, 300), "--mca", "odls_base_sigkill_timeout", "4"]
    with started(toy / "lora.toml", tmp_path / "run", ENDLESS, launcher=launcher) as job:
        job.reach(2)
        job.process.send_signal(signal.SIGINT)
        job.end()
    assert job.run.checkpoints == [len(job.run.steps)]


def test_averaging_and_resuming_need_few_open_files(toy: Path, tmp_path: Path) -> None:
    def limit() -> None:
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))

    steps, ranks = 50, 3
    settings = ["checkpoint.every_steps=1", f"checkpoint.keep_last={steps}", "data.batch_size=1"]
    run = train(
        toy / "lora.toml", tmp_path / "run", *settings, f"train.max_steps={steps}", ranks=ranks
    )
    shardvox("average", run.folder, "--last", str(steps), preexec_fn=limit)
    limited = (run.folder / "average/model.safetensors").read_bytes()
    shardvox("average", run.folder, "--last", str(steps))
    assert (run.folder / "average/model.safetensors").read_bytes() == limited


def test_two_ranks_skip_the_fp16_steps_that_one_does(toy: Path, tmp_path: Path) -> None:
    settings = ["train.precision=fp16", "fp16.initial_scale_power=22", "fp16.hysteresis=1"]
    settings += ["train.max_steps=12"]

    def skipped(ranks: int) -> list[int]:
        run = train(toy / "full.toml", tmp_path / str(ranks), *settings, ranks=ranks)
        return [line["step"] for line in run.steps if "skipped" in line]

    on_one_rank = skipped(1)
    assert 0 < len(on_one_rank) < 12
    assert skipped(2) == on_one_rank


def overwrite_some_weights(path: Path) -> None:
    """In place, as a failing disk or a careless copy does. The last layer lies near the end."""
    with path.open("r+b") as file:
        file.seek(-5000, os.SEEK_END)
        file.write(bytes(100))


def test_a_streamed_base_that_changes_is_named(own_toy: Path, tmp_path: Path) -> None:
    base = own_toy / "decoder/model.safetensors"
    with started(
        own_toy / "lora.toml", tmp_path / "run", ENDLESS, "zero.offload_parameters=disk", ranks=1
    ) as job:
        job.reach(2)
        overwrite_some_weights(base)
        status, log = job.end()
    assert status == 2
    assert f"{base} changed while its weights were in use" in log


def test_a_damaged_summary_or_line_of_metrics_costs_only_itself(toy: Path, tmp_path: Path) -> None:
    run = train(toy / "lora.toml", tmp_path / "run")
    losses = run.losses
    (run.folder / "summary.json").write_text("")
    lines = (run.folder / "metrics.jsonl").read_text().splitlines(keepends=True)
    lines[1] = "\0" * 20 + "\n"
    (run.folder / "metrics.jsonl").write_text("".join(lines))
    run = train(toy / "lora.toml", run.folder, "train.max_steps=7")
    assert "summary.json is damaged" in run.log
    assert "metrics.jsonl:2: this line is damaged" in run.log
    assert run.column("step") == [1, 3, 4, 5, 6, 7]
    assert run.losses[:5] == [losses[0], *losses[2:]]
    assert run.summary["finished"]


@pytest.mark.parametrize("index", ["old", "new"])
def test_a_kill_while_scores_are_added_leaves_a_whole_checkpoint(
    toy: Path, tmp_path: Path, index: str
) -> None:
    """Both moments between the three renames are made from a checkpoint with scores and one
    without."""
    settings = [f"data.valid={toy / 'held.jsonl'}", "valid.every_steps=1", "train.max_steps=2"]
    config = toy / "lora.toml"
    run = train(config, tmp_path / "run", *settings, "train.max_hours=1e-9", status=75)
    before = shutil.copytree(run.checkpoint(1), tmp_path / "before")
    train(config, run.folder, *settings, "train.max_steps=1")
    (run.checkpoint(1) / "CHECKSUMS").rename(run.checkpoint(1) / "CHECKSUMS.next")
    for name in ["CHECKSUMS", "checkpoint.json"] if index == "old" else ["CHECKSUMS"]:
        shutil.copy(before / name, run.checkpoint(1))

    run = train(config, run.folder, *settings)
    assert "resuming after step 1" in run.log
    assert [line["step"] for line in run.validations] == [1, 2]
    assert not (run.checkpoint(1) / "CHECKSUMS.next").exists()
