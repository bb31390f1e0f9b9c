"""A run goes on from where it was, and its schedule means what it says."""

import json
import signal
from pathlib import Path

import pytest
import soundfile

from tests.support.harness import (
    near,
    refused,
    rows_of,
    shardvox,
    started,
    train,
    wait_until,
    write_manifest,
)

GO_ON = "checkpoint.on_change=keep_position"
FP16 = ["train.precision=fp16", "fp16.initial_scale_power=24", "fp16.hysteresis=1"]


@pytest.mark.parametrize(
    "batchings",
    [
        [["data.batch_size=8"]],
        [["data.batch_size=1"]],
        [["data.batch_size=0", "data.batch_seconds=25"], ["data.batch_size=3", "seed=4"]],
    ],
)
def test_another_batch_size_trains_on_the_rest_of_the_epoch_once(
    toy: Path, tmp_path: Path, batchings: list[list[str]]
) -> None:
    rows = rows_of(toy / "train.jsonl")[:31]
    settings = [f"data.train={write_manifest(tmp_path / 'some.jsonl', rows)}", GO_ON]
    settings += ["data.shuffle=true", "train.epochs=2"]
    config, out = toy / "lora.toml", tmp_path / "run"
    run = train(config, out, *settings, "data.batch_size=2", "train.max_steps=7")
    for batching in batchings:
        train(config, out, *settings, *batching, f"train.max_steps={len(run.steps) + 1}")
    train(config, out, *settings, *batchings[-1], "train.max_steps=1000")
    seconds = sum(soundfile.info(row["source"]).duration for row in rows)
    by_epoch = [sum(s["audio_seconds"] for s in run.steps if s["epoch"] == n) for n in (1, 2)]
    assert by_epoch == near([seconds, seconds])


@pytest.mark.parametrize(
    "final", [["checkpoint.final=best"], ["checkpoint.final=average", "checkpoint.keep_best=2"]]
)
def test_another_folder_keeps_the_best_checkpoints(
    toy: Path, tmp_path: Path, final: list[str]
) -> None:
    rows = rows_of(toy / "train.jsonl")
    settings = [f"data.train={write_manifest(tmp_path / 'some.jsonl', rows[:32])}", *final]
    settings += [f"data.valid={write_manifest(tmp_path / 'valid.jsonl', rows[-8:])}"]
    settings += ["valid.every_steps=2", "valid.patience=4"]
    config = toy / "lora.toml"
    first = train(config, tmp_path / "first", *settings, "train.max_steps=16")
    settings.append("train.max_steps=60")
    start = f"checkpoint.resume_from={first.checkpoint(16)}"
    second = train(config, tmp_path / "second", *settings, start)
    train(config, first.folder, *settings)
    assert min(first.summary["final_steps"]) < 16
    assert second.summary["final_steps"] == first.summary["final_steps"]


@pytest.mark.parametrize("late", ["false", "true"])
def test_a_skipped_step_does_not_use_up_the_schedule(toy: Path, tmp_path: Path, late: str) -> None:
    settings = [
        *FP16,
        "data.batch_size=2",
        "schedule.warmup_steps=10",
        f"train.read_loss_late={late}",
    ]
    train(toy / "lora.toml", tmp_path, *settings, "train.max_steps=10")
    run = train(toy / "lora.toml", tmp_path, *settings, "train.max_steps=14")
    rates = [line["lr"] for line in run.steps if "skipped" not in line]
    assert 2 < len(rates) < 11
    assert rates == near([0.001 * (1 + update) for update in range(len(rates))], 1e-9)
    assert "steps were skipped" in run.log


def test_a_run_that_made_no_update_has_failed(toy: Path, tmp_path: Path) -> None:
    settings = [*FP16, "train.max_steps=2"]
    run = train(toy / "lora.toml", tmp_path, *settings, status=1, ranks=2)
    assert "has learnt nothing" in run.log
    assert not run.final.exists()
    train(toy / "lora.toml", tmp_path, *settings, status=1)


def test_a_run_that_ends_in_its_warm_up_is_refused_unless_it_was_cut_short(
    toy: Path, tmp_path: Path
) -> None:
    words = ["train", toy / "lora.toml", f"output_dir={tmp_path}", "schedule.warmup_steps=2500"]
    saying = "schedule.warmup_share"
    refused(*words, "schedule.kind=warmuplr", "train.max_steps=12", saying=saying)
    refused(*words, "schedule.kind=cosine", "train.epochs=3", "train.max_steps=900", saying=saying)
    shardvox(*words, "train.epochs=100", "train.max_steps=1")
    shardvox(*words, f"output_dir={tmp_path / 'b'}", "train.max_steps=9000", "train.max_steps=1")


def test_cheap_saves_bound_what_a_kill_loses_and_take_one_slot(toy: Path, tmp_path: Path) -> None:
    settings = ["checkpoint.time_share=1", "data.batch_size=1"]
    config = toy / "lora.toml"
    run = train(
        config, tmp_path / "run", *settings, "train.max_steps=2", "checkpoint.every_steps=1"
    )
    with started(config, run.folder, *settings, "train.max_steps=100000") as job:
        wait_until(lambda: job.log.read_text().count("saved checkpoints/") >= 3)
        job.signal_rank(0, signal.SIGSTOP)
    interim = run.checkpoints[-1]
    assert run.checkpoints[:2] == [1, 2]
    assert len(run.checkpoints) <= 4  # a kill may come between a save and its pruning
    assert json.loads((run.checkpoint(interim) / "checkpoint.json").read_text())["interim"]
    assert "steps 1, 2" in shardvox("average", run.folder, "--last=2").stdout

    resumed = train(config, run.folder, *settings, f"train.max_steps={interim + 1}")
    assert f"resuming after step {interim}" in resumed.log
    assert run.checkpoints == [2, interim + 1]
