"""Checkpoints, and running the same command again."""

import shutil
from pathlib import Path

import pytest
from safetensors.torch import load_file, save_file

from tests.support import pytorch
from tests.support.harness import (
    LAST_STEP,
    Run,
    near,
    refused,
    rows_of,
    started,
    train,
    wait_until,
    write_manifest,
)
from tools.harness.kills import survive


def restless(toy: Path) -> list[str]:
    """Four steps an epoch, with everything on that has state."""
    return [
        f"data.train={toy / 'few.jsonl'}",
        "data.batch_size=3",
        "data.shuffle=true",
        "lora.dropout=0.2",
        "optim.lr=1e-3",
        "schedule.kind=cosine",
        "schedule.warmup_steps=3",
        "train.max_steps=40",
        "checkpoint.every_steps=3",
    ]


def files_of(folder: Path) -> dict[Path, tuple[int, bytes]]:
    return {
        path: (path.stat().st_mtime_ns, path.read_bytes())
        for path in folder.rglob("*")
        if path.is_file()
    }


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_two_kills_change_no_bit_of_the_run(toy: Path, tmp_path: Path, precision: str) -> None:
    settings = [
        *restless(toy),
        "zero.stage=3",
        f"train.precision={precision}",
        "fp16.loss_scale_window=4",
        f"data.valid={toy / 'held.jsonl'}",
        LAST_STEP,
    ]
    unbroken = train(toy / "lora.toml", tmp_path / "unbroken", *settings, ranks=2)
    for step in (7, 19):
        with started(toy / "lora.toml", tmp_path / "run", *settings) as job:
            job.reach(step)
    run = train(toy / "lora.toml", tmp_path / "run", *settings, ranks=2)
    assert "resuming after step" in run.log
    assert run.column("step") == list(range(1, 41))
    assert run.losses == unbroken.losses
    assert run.validations == unbroken.validations
    for name in ("model.safetensors", "adapter/adapter_model.safetensors"):
        assert (run.final / name).read_bytes() == (unbroken.final / name).read_bytes()


@pytest.mark.parametrize("trained", ["[]", "encoder,decoder"])
def test_a_run_resumes_on_any_rank_count_and_stage(toy: Path, tmp_path: Path, trained: str) -> None:
    settings = [*restless(toy), f"model.freeze={trained}"]
    unbroken = train(toy / "lora.toml", tmp_path / "unbroken", *settings, "zero.stage=3", ranks=2)
    for step, ranks, layout in (
        (7, 2, ["zero.stage=3"]),
        (19, 3, ["zero.stage=1", "zero.bucket_elements=9000"]),
    ):
        with started(toy / "lora.toml", tmp_path / "run", *settings, *layout, ranks=ranks) as job:
            job.reach(step)
    run = train(toy / "lora.toml", tmp_path / "run", *settings, "zero.stage=0")
    assert "resuming after step" in run.log
    assert run.losses == near(unbroken.losses)
    assert run.column("lr") == unbroken.column("lr")


def test_kills_at_random_moments_lose_only_unsaved_steps(toy: Path, tmp_path: Path) -> None:
    assert survive(toy, tmp_path, kills=8).total() == 8


@pytest.mark.parametrize(
    "layout",
    [
        ["zero.stage=0", "optim.moments=int8"],
        ["zero.stage=3", "train.precision=bf16", "train.read_loss_late=true"],
        ["zero.shard_ranks=1", "zero.offload_optimizer=disk"],
    ],
)
def test_a_checkpoint_from_a_snapshot_has_the_same_bytes(
    toy: Path, tmp_path: Path, layout: list[str]
) -> None:
    settings = [*restless(toy), *layout, "checkpoint.every_steps=20", "train.log_every=1"]
    live, copied = (
        train(toy / "lora.toml", tmp_path / on, *settings, f"checkpoint.snapshot={on}", ranks=2)
        for on in ("false", "true")
    )
    assert copied.losses == live.losses
    for name in ("rank-00000.safetensors", "rank-00001.safetensors"):
        assert (copied.checkpoint(20) / name).read_bytes() == (
            live.checkpoint(20) / name
        ).read_bytes()
    saved = "saved checkpoints/step-00000020"
    assert live.log.index(saved) < live.log.index("step 21/40")
    assert copied.log.index("step 21/40") < copied.log.index(saved)


@pytest.mark.reference
def test_a_checkpoint_from_a_snapshot_appears_once_all_ranks_have_written_it(
    toy: Path, tmp_path: Path
) -> None:
    """The run does not end, and its next save is hundreds of steps away."""
    settings = [*restless(toy), "train.max_steps=100000", "checkpoint.every_steps=300"]
    settings += ["data.batch_size=1", "checkpoint.snapshot=true"]
    with started(toy / "lora.toml", tmp_path / "run", *settings) as job:
        wait_until(job.run.checkpoint(300).exists, seconds=200)
        assert len(job.run.steps) < 600


def test_a_lora_checkpoint_holds_only_what_trains(tuned: Run) -> None:
    weights = pytorch.read_checkpoint(tuned.checkpoint(60), "weight")
    assert all("lora_" in name or name.startswith("projector.") for name in weights)
    size = sum(path.stat().st_size for path in tuned.checkpoint(60).iterdir())
    assert size <= 13 * sum(weight.numel() for weight in weights.values())


def test_saves_come_by_steps_epochs_and_minutes(toy: Path, tmp_path: Path) -> None:
    settings = [*restless(toy), "train.max_steps=10", "checkpoint.keep_last=99"]
    assert train(
        toy / "lora.toml", tmp_path / "a", *settings, "checkpoint.every_epochs=1"
    ).checkpoints == [3, 4, 6, 8, 9, 10]
    assert train(
        toy / "lora.toml", tmp_path / "b", *settings, "checkpoint.every_minutes=1e-9", ranks=2
    ).checkpoints == list(range(1, 11))
    assert train(
        toy / "lora.toml", tmp_path / "c", *settings, "checkpoint.keep_last=2"
    ).checkpoints == [9, 10]


def test_a_finished_run_stays_as_it_is_unless_given_more_steps(toy: Path, tmp_path: Path) -> None:
    config, out = toy / "lora.toml", tmp_path / "run"
    train(config, out, ranks=2)
    before = files_of(out)
    assert "already finished" in train(config, out, ranks=3).log
    assert files_of(out) == before
    longer = train(config, out, "train.max_steps=9")
    assert longer.losses == near(train(config, tmp_path / "nine", "train.max_steps=9").losses)

    shutil.rmtree(out / "checkpoints")
    assert "already finished" in train(config, out, "train.max_steps=9").log
    refused(
        "train",
        config,
        f"output_dir={out}",
        "train.max_steps=12",
        saying="no checkpoint to continue from",
    )


@pytest.mark.parametrize("file", ["rank-00001.safetensors", "checkpoint.json", "CHECKSUMS"])
def test_a_damaged_newest_checkpoint_is_reported_and_passed_over(
    toy: Path, tmp_path: Path, file: str
) -> None:
    config, settings = toy / "lora.toml", ["checkpoint.every_steps=2", "train.max_steps=8"]
    run = train(config, tmp_path / "run", *settings, "train.max_steps=6", ranks=2)
    data = bytearray((run.checkpoint(6) / file).read_bytes())
    data[-5] ^= 1
    (run.checkpoint(6) / file).write_bytes(data)
    refused("eval", run.checkpoint(6), toy / "held.jsonl", saying="is damaged")
    run = train(config, run.folder, *settings, ranks=2)
    assert "step-00000006 is damaged" in run.log
    assert "resuming after step 4" in run.log
    assert run.losses == train(config, tmp_path / "unbroken", *settings, ranks=2).losses
    assert len(list(run.folder.glob("set-aside/*/step-00000006"))) == 1


def test_with_every_checkpoint_damaged_the_run_does_not_start_over(
    toy: Path, tmp_path: Path
) -> None:
    run = train(toy / "lora.toml", tmp_path / "run")
    (run.checkpoint(6) / "rank-00000.safetensors").unlink()
    refused("train", toy / "lora.toml", f"output_dir={run.folder}", saying="every checkpoint")
    assert len(run.steps) == 6


def test_a_named_checkpoint_is_gone_back_to_once(toy: Path, tmp_path: Path) -> None:
    config, settings = toy / "lora.toml", ["checkpoint.every_steps=2", "checkpoint.keep_last=9"]
    first = train(config, tmp_path / "run", *settings)
    losses = first.losses
    settings.append(f"checkpoint.resume_from={first.checkpoint(2)}")
    assert train(config, tmp_path / "fork", *settings).losses == losses[2:]
    assert (
        "resuming after step 2" in train(config, first.folder, *settings, "train.max_steps=4").log
    )
    assert first.checkpoints == [2, 4]
    assert "resuming after step 4" in train(config, first.folder, *settings).log
    assert first.losses == losses


def test_changed_data_or_base_weights_are_named_and_the_user_chooses(
    own_toy: Path, tmp_path: Path
) -> None:
    config, out = own_toy / "lora.toml", tmp_path / "run"
    train(config, out, "train.max_steps=2")
    again = ["train", config, f"output_dir={out}"]
    rows = rows_of(own_toy / "train.jsonl")[::-1]
    other = f"data.train={write_manifest(tmp_path / 'other.jsonl', rows)}"
    refused(*again, other, saying="the training data (data.train) changed", ranks=2)
    refused(*again, "data.batch_size=4", saying="data.batch_size")
    refused(*again, "model.freeze=encoder", saying="trained other parameters")

    fresh = train(config, tmp_path / "fresh", other).column("labels")
    for choice, expected in (("restart_data", fresh[:4]), ("keep_position", fresh[2:])):
        copy = shutil.copytree(out, tmp_path / choice)
        assert (
            train(config, copy, other, f"checkpoint.on_change={choice}").column("labels")[2:]
            == expected
        )

    weights = load_file(own_toy / "encoder/model.safetensors")
    weights["model.encoder.layers.1.fc1.bias"][7] += 1e-3
    save_file(weights, own_toy / "encoder/model.safetensors")
    refused(*again, saying="the frozen weights of the encoder changed")


def test_a_second_job_cannot_use_the_folder(toy: Path, tmp_path: Path) -> None:
    with started(toy / "lora.toml", tmp_path / "run", "train.max_steps=100000", ranks=1) as job:
        job.reach(1)
        refused(
            "train",
            toy / "lora.toml",
            f"output_dir={job.run.folder}",
            saying="another job is using",
        )
        job.reach(len(job.run.steps) + 2)


def test_resuming_from_another_runs_checkpoint_sets_all_own_ones_aside(
    toy: Path, tmp_path: Path
) -> None:
    config, settings = toy / "lora.toml", ["checkpoint.every_steps=2", "checkpoint.keep_last=9"]
    other = train(config, tmp_path / "other", *settings, "optim.lr=1e-3")
    run = train(config, tmp_path / "run", *settings, "train.max_steps=4")
    settings += ["optim.lr=1e-3", f"checkpoint.resume_from={other.checkpoint(4)}"]
    refused("train", config, f"output_dir={run.folder}", *settings, saying="final is there already")
    train(config, run.folder, *settings, "--overwrite")
    assert run.checkpoints == [6]
    assert len(list(run.folder.glob("set-aside/*/step-*"))) == 2
