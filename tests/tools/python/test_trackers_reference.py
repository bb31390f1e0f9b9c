"""The real wandb offline, and MLflow on SQLite."""

import json
import os
import struct
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import pytest

import shardvox
from shardvox.tracking import without_places
from tests.support.harness import Run, started, train, wait_until
from tools.harness.runs import ROOT

pytestmark = pytest.mark.reference
History = dict[str, list[tuple[int, float]]]


@pytest.fixture(autouse=True)
def offline(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    variables = {
        "PYTHONPATH": ROOT / "tools/python",
        "MLFLOW_TRACKING_URI": f"sqlite:///{tmp_path}/mlflow.db",
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "WANDB_MODE": "offline",
        "WANDB_ERROR_REPORTING": "false",
        "HF_HUB_DISABLE_TELEMETRY": "1",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.chdir(tmp_path)


def script(name: str, *words: str | Path) -> list[str]:
    code = f"from shardvox.scripts import {name}; {name}()"
    return [sys.executable, "-c", code, *map(str, words)]


def wandb_records(file: Path) -> Iterator[bytes]:
    """The file is a LevelDB log: blocks of fragments, each with a checksum, a size and a kind."""
    header, block, kinds_that_end = struct.Struct("<IHB"), 32768, (1, 4)
    data, place, record = file.read_bytes(), len(b":W&B") + 3, b""
    while place + header.size <= len(data):
        if -place % block in range(1, header.size):
            place += -place % block
            continue
        _, size, kind = header.unpack_from(data, place)
        place += header.size + size
        record += data[place - size : place]
        if kind in kinds_that_end:
            yield record
            record = b""


def in_wandb(run: Run) -> tuple[History, dict]:
    from wandb.proto.wandb_internal_pb2 import Record

    def values(items: list) -> dict:
        return {i.key or "/".join(i.nested_key): json.loads(i.value_json) for i in items}

    history, settings = defaultdict(list), {}
    files = sorted(run.folder.glob("tracking/wandb/offline-run-*/*.wandb"))
    assert len({file.name for file in files}) == 1  # the name is the run's id
    for record in (Record.FromString(data) for file in files for data in wandb_records(file)):
        settings |= values(record.config.update)
        row = values(record.history.item)
        for name, value in row.items():
            history[name].append((row["step"], value))
    return history, settings


def in_mlflow(_: Run) -> tuple[History, dict]:
    import mlflow

    client = mlflow.MlflowClient()
    (run,) = client.search_runs([client.get_experiment_by_name("shardvox").experiment_id])
    assert run.info.status == "FINISHED"
    history = {
        name: sorted((p.step, p.value) for p in client.get_metric_history(run.info.run_id, name))
        for name in run.data.metrics
    }
    return history, run.data.params


@pytest.mark.parametrize(("service", "read"), [("wandb", in_wandb), ("mlflow", in_mlflow)])
def test_each_step_arrives_once_across_a_kill_and_resumes(
    toy: Path, tmp_path: Path, service: str, read: object
) -> None:
    config, run = toy / "lora.toml", Run(tmp_path / "run")
    settings = [f"data.valid={toy / 'held.jsonl'}", "valid.every_steps=20"]
    with started(config, run.folder, *settings, "train.max_steps=9999", ranks=1) as job:
        job.reach(23)  # past its checkpoint, so some steps will be taken again
    steps = len(run.steps) + 5
    with subprocess.Popen(script("track", run.folder, service)) as follower:
        try:
            claim = run.folder / f"tracking/{service}.id"
            wait_until(lambda: claim.exists() and claim.read_text())
            with pytest.raises(shardvox.InputError, match="being followed already"):
                shardvox.track(run.folder, service, follow=False)
            assert (
                "resuming" in train(config, run.folder, *settings, f"train.max_steps={steps}").log
            )
            assert follower.wait(120) == 0
        finally:
            follower.kill()
    more = {"data": {"valid": toy / "held.jsonl"}, "train": {"max_steps": steps + 3}}
    shardvox.train(config, track=service, output_dir=run.folder, **more)
    subprocess.run(script("track", run.folder, service, "--once"), check=True, timeout=120)

    history, sent_settings = read(run)
    assert history["train/loss"] == list(enumerate(run.losses, start=1))
    assert len(run.losses) == steps + 3
    assert history["valid/held/loss"] == [(v["step"], v["valid_loss"]) for v in run.validations]
    assert history["before/held/loss"] == [(0, run.summary["before"]["held"]["loss"])]
    assert sent_settings["model.decoder"] == "decoder"
    assert str(toy.parent) not in json.dumps(sent_settings)
    if service == "wandb":
        for file in run.folder.glob("tracking/wandb/offline-run-*/*.wandb"):
            assert os.fsencode(toy.parent) not in b"".join(wandb_records(file))
        assert sent_settings["train.max_steps"] == steps + 3


def test_a_tracker_gets_hub_names_and_prompts_but_no_folder_or_bucket() -> None:
    kept = ["openai/whisper-tiny@abc", "ms://lab/model", "Transcribe: {audio}", 3, True]
    assert without_places(kept) == kept
    places = {"mirror": "store:bucket/run", "init": [{"path": "/home/a/b.pt"}], "m": ":s3:bucket"}
    expected = {"mirror": "(remote)", "init": [{"path": "b.pt"}], "m": "(remote)"}
    assert without_places(places) == expected


def test_a_tracker_that_fails_does_not_end_the_run(
    toy: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch, capsys: pytest.CaptureFixture
) -> None:
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "nonsense://")
    assert shardvox.train(toy / "lora.toml", track="mlflow", output_dir=tmp_path / "a").finished
    assert "warning: tracking failed" in capsys.readouterr().err
