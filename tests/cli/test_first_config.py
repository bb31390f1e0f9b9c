"""`shardvox init`."""

import json
import tomllib
from pathlib import Path

import numpy as np
import pytest
import soundfile

from tests.support.harness import refused, rows_of, shardvox, train, write_manifest

BRIEF = ["train.max_steps=1", "decode.max_tokens_per_second=0"]


def init(tmp_path: Path, *words: str | Path, **options: Path) -> tuple[Path, dict]:
    config = tmp_path / "elsewhere/run.toml"
    config.parent.mkdir(exist_ok=True)
    config.write_text(shardvox("init", *words, **options).stdout)
    return config, tomllib.loads(config.read_text())


@pytest.mark.parametrize("family", ["turbo", "english", "qwen3_asr", "fun_asr_nano"])
def test_its_config_trains_from_any_folder(
    whispers: dict, speech_llms: dict, tmp_path: Path, family: str
) -> None:
    folder = {**whispers, **speech_llms}[family]
    config, values = init(tmp_path, "model", "clips.jsonl", cwd=folder)
    assert values["model"]["pretrained"] == str(folder / "model")
    assert ("language" in values["data"]) == (family == "turbo")
    assert len(config.read_text().splitlines()) < 45
    run = train(config, tmp_path / "run", *BRIEF)
    assert "mer" in run.summary["before"]["held_out"]

    _, again = init(tmp_path, run.final, folder / "clips.jsonl")
    assert again["model"]["from"] == str(run.final)
    assert len(train(config, tmp_path / "again", *BRIEF).steps) == 1


def test_the_users_settings_are_kept_and_the_rest_chosen_around_them(
    whispers: dict, toy: Path, tmp_path: Path
) -> None:
    settings = ["data.language=Dutch", "data.batch_seconds=40", f"data.valid={toy / 'held.jsonl'}"]
    config, values = init(tmp_path, whispers["turbo"] / "model", toy / "few.jsonl", *settings)
    assert values["data"]["language"] == "Dutch"
    assert not {"batch_size", "valid_fraction"} & set(values["data"])
    assert len(train(config, tmp_path / "run", *BRIEF).steps) == 1
    refused("init", whispers["turbo"] / "model", toy / "few.jsonl", "optim.rl=1", saying="optim.lr")


def test_its_split_keeps_speakers_apart_and_long_audio_out(
    whispers: dict, toy: Path, tmp_path: Path
) -> None:
    rows = rows_of(toy / "train.jsonl")[:60]
    rows = [{**row, "speaker": index % 12, "language": "de"} for index, row in enumerate(rows)]
    soundfile.write(tmp_path / "long.wav", np.zeros(16000 * 31), 16000)
    long = {"source": str(tmp_path / "long.wav"), "target": "a", "speaker": 0, "language": "de"}
    manifest = write_manifest(tmp_path / "m", [*rows, long])
    config, values = init(tmp_path, whispers["turbo"] / "model", manifest)
    assert values["data"]["max_seconds"] == 30
    assert "language" not in values["data"]

    run = train(config, tmp_path / "run", *BRIEF)
    held = [json.loads(line) for line in (run.folder / "held_out.jsonl").read_text().splitlines()]
    (speaker,) = {row["speaker"] for row in held}
    assert len(held) == sum(str(row["speaker"]) == speaker for row in rows)
    assert {row["language"] for row in held} == {"de"}

    anonymous = f"data.train={toy / 'few.jsonl'}"
    refused("train", config, anonymous, "data.language=de", saying="needs a speaker for each")
