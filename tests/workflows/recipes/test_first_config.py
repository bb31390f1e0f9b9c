"""`shardvox init`."""

import json
import tomllib
from pathlib import Path

import numpy as np
import pytest
import soundfile

from tests.support.harness import (
    Run,
    first_is_quick,
    refused,
    rows_of,
    shardvox,
    train,
    write_manifest,
)

BRIEF = ["train.max_steps=1", "decode.max_tokens_per_second=0"]


def init(tmp_path: Path, *words: str | Path, **options: Path) -> tuple[Path, dict]:
    config = tmp_path / "elsewhere/run.toml"
    config.parent.mkdir(exist_ok=True)
    config.write_text(shardvox("init", *words, **options).stdout)
    return config, tomllib.loads(config.read_text())


@pytest.mark.parametrize(
    "family", first_is_quick(["turbo", "english", "qwen3_asr", "fun_asr_nano"])
)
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
    assert again["data"].get("language") == values["data"].get("language")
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


@pytest.mark.parametrize(
    "setting",
    [
        "lora.rank=0",
        "lora.rank=2",
        "valid.decode=false",
        "data.valid_fraction=0",
        "zero.offload_parameters=disk",
    ],
)
def test_any_setting_gives_a_config_that_trains(
    whispers: dict, tmp_path: Path, setting: str
) -> None:
    folder = whispers["english"]
    config, values = init(tmp_path, folder / "model", folder / "clips.jsonl", setting)
    adapts = setting == "lora.rank=2"
    assert values["model"]["freeze"] == (["*"] if adapts else ["decoder.embed_tokens"])
    assert (values["optim"]["lr"] > 5e-4) == adapts
    assert len(train(config, tmp_path / "run", *BRIEF).steps) == 1


def test_it_goes_on_from_a_composed_model(tuned: Run, toy: Path, tmp_path: Path) -> None:
    config, _ = init(tmp_path, tuned.final, toy / "few.jsonl")
    assert len(train(config, tmp_path / "run", *BRIEF).steps) == 1


def test_a_new_composed_model_is_the_fast_one_and_gets_steps_enough(
    toy: Path, tmp_path: Path
) -> None:
    words = [toy / "encoder", toy / "train.jsonl", f"model.decoder={toy / 'decoder'}"]
    config, values = init(tmp_path, *words)
    assert values["model"]["encoder_window"] == "exact"
    assert "kind" not in values["model"]["projector"]
    clips = values["train"]["epochs"] * len(rows_of(toy / "train.jsonl"))
    assert 1400 < clips / values["data"]["batch_size"] < 1600
    assert len(train(config, tmp_path / "run", *BRIEF).steps) == 1

    _, values = init(tmp_path, *words, "model.projector.stack=4", "train.epochs=2")
    assert values["model"]["projector"]["stack"] == 4
    assert (values["model"]["encoder_window"], values["train"]["epochs"]) == ("exact", 2)
    _, values = init(tmp_path, *words, "model.projector.states=all")
    assert "encoder_window" not in values["model"]


def test_the_recipe_follows_the_hours_of_speech(whispers: dict, tmp_path: Path) -> None:
    def recipe_for(hours: int) -> dict:
        rows = [
            {"audio_filepath": str(tmp_path / "a.wav"), "text": f"clip {index}", "duration": 30}
            for index in range(hours * 120)
        ]
        manifest = write_manifest(tmp_path / f"{hours}.jsonl", rows)
        return init(tmp_path, whispers["english"] / "model", manifest)[1]

    soundfile.write(tmp_path / "a.wav", np.random.default_rng(0).normal(0, 0.1, 30 * 16000), 16000)
    few, many = recipe_for(1), recipe_for(11)
    assert few["optim"]["groups"] == [{"match": "decoder", "lr_share": 0.25}]
    assert "groups" not in many["optim"]
    assert many["model"]["freeze"] == []
    assert few["train"]["epochs"] > many["train"]["epochs"]
    assert few["data"]["batch_size"] < many["data"]["batch_size"]


@pytest.mark.parametrize(
    ("texts", "is_lowered"),
    [
        (["MARK IS GOING TO SEE", "YES", "A B"], True),
        (["ÇA VA <unk> BIEN", "ДА НЕТ [noise]"], True),
        (["NATO AND THE EU", "Mark is going"], False),
        (["我用 GPU 训练", "今天", "天气", "很好"], False),
    ],
)
def test_only_transcripts_that_are_all_in_capitals_are_lowered(
    whispers: dict, tmp_path: Path, texts: list[str], is_lowered: bool
) -> None:
    rows = rows_of(whispers["english"] / "clips.jsonl")
    manifest = write_manifest(tmp_path / "m", [{**r, "target": t} for r, t in zip(rows, texts)])
    _, values = init(tmp_path, whispers["english"] / "model", manifest, "data.valid_fraction=0")
    assert values["data"].get("clean", []) == (["lowercase"] if is_lowered else [])


def test_a_script_of_many_tokens_is_not_cut(whispers: dict, tmp_path: Path) -> None:
    one_second = rows_of(whispers["turbo"] / "clips.jsonl")[1]
    text = "გამარჯობა"  # three tokens a letter
    manifest = write_manifest(tmp_path / "m", [{**one_second, "target": text}] * 2)
    _, values = init(tmp_path, whispers["turbo"] / "model", manifest, "data.language=ka")
    assert values["decode"]["max_tokens_per_second"] > len(text.encode())


def test_too_little_or_too_long_speech_is_explained(whispers: dict, tmp_path: Path) -> None:
    folder = whispers["english"]
    assert "will be rough" in shardvox("init", folder / "model", folder / "clips.jsonl").stderr
    one = write_manifest(tmp_path / "one", rows_of(folder / "clips.jsonl")[:1])
    refused("init", folder / "model", one, saying="one utterance is too few")
    soundfile.write(tmp_path / "long.wav", np.zeros(16000 * 31), 16000)
    long = write_manifest(tmp_path / "m", [{"source": str(tmp_path / "long.wav"), "target": "a"}])
    refused("init", folder / "model", long, saying="split the recordings")


@pytest.mark.parametrize("most", range(5))
def test_a_speaker_with_most_of_the_speech_is_trained_on(
    whispers: dict, toy: Path, tmp_path: Path, most: int
) -> None:
    speakers = [*range(5), *[most] * 35]
    rows = [{**row, "speaker": who} for row, who in zip(rows_of(toy / "train.jsonl"), speakers)]
    manifest = write_manifest(tmp_path / "m", rows)
    assert "held out 1 of" in shardvox("init", whispers["english"] / "model", manifest).stderr


def test_its_split_keeps_speakers_apart_and_long_audio_out(
    whispers: dict, toy: Path, tmp_path: Path
) -> None:
    rows = rows_of(toy / "train.jsonl")[:60]
    rows = [{**row, "speaker": index % 12, "language": "de"} for index, row in enumerate(rows)]
    soundfile.write(tmp_path / "long.wav", np.zeros(16000 * 31), 16000)
    long = {"source": str(tmp_path / "long.wav"), "target": "a", "speaker": 0, "language": "de"}
    manifest = write_manifest(tmp_path / "m", [*rows, long])
    config, values = init(tmp_path, whispers["turbo"] / "model", manifest, "data.max_seconds=30")
    assert "language" not in values["data"]

    run = train(config, tmp_path / "run", *BRIEF)
    held = [json.loads(line) for line in (run.folder / "held_out.jsonl").read_text().splitlines()]
    (speaker,) = {row["speaker"] for row in held}
    assert len(held) == sum(str(row["speaker"]) == speaker for row in rows)
    assert {row["language"] for row in held} == {"de"}

    anonymous = f"data.train={toy / 'few.jsonl'}"
    refused("train", config, anonymous, "data.language=de", saying="needs a speaker for each")
