"""Inputs that are long, large or endless."""

import io
import json
import subprocess
from collections.abc import Callable
from pathlib import Path

import jiwer
import numpy as np
import pytest
import soundfile

from tests.data.test_augmentation import ALWAYS_NOISY, RATE, augmented, write_noise, write_room
from tests.data.test_parquet import write_parquet
from tests.support.checks import check
from tests.support.harness import Run, refused, rows_of, shardvox, train, write_manifest
from tests.support.plans import USABLE_SHARE
from tools.harness import large_inputs
from tools.harness.capped import capped
from tools.harness.parquet_shards import write_row_groups
from tools.harness.runs import plan

MIB = 2**20
MEMORY_CAP = 350 * MIB


@pytest.mark.parametrize(
    ("case", "count"), [(large_inputs.english, 18_001), (large_inputs.chinese, 50_001)]
)
def test_a_long_recording_gets_jiwers_scores_in_little_memory(
    tmp_path: Path, case: Callable, count: int
) -> None:
    usage = capped(*case(tmp_path, tmp_path, count))
    assert usage.status == 0, usage.log
    assert usage.peak_bytes < MEMORY_CAP
    row, summary = json.loads((tmp_path / "m.jsonl").read_text()), json.loads(usage.output)
    assert summary["wer"] == pytest.approx(jiwer.wer(row["target"], row["own"]))
    assert summary["cer"] == pytest.approx(jiwer.cer(row["target"], row["own"]))
    assert summary["mer"] == summary["wer" if case is large_inputs.english else "cer"]


def test_a_list_of_hotwords_is_not_held_for_each_utterance(tuned: Run, tmp_path: Path) -> None:
    write_noise(tmp_path / "a.wav", 4001, seed=0)
    rows = [{"source": "a.wav", "target": "one two", "hotwords": ["one", "two"]}] * 201
    (tmp_path / "list").write_text("\n".join(["two", *(f"{n}{'x' * 999}" for n in range(999))]))
    words = ["shardvox", "eval", tuned.final, write_manifest(tmp_path / "m.jsonl", rows), "--json"]
    words += ["--hotwords-file", tmp_path / "list", "--withhold-hotwords", "threads=1"]
    usage = capped(*words, "decode.max_tokens_per_second=0")
    assert usage.status == 0, usage.log
    assert usage.peak_bytes < MEMORY_CAP
    assert json.loads(usage.output)["hotwords"]["spoken"] == 2 * 201  # "two" is in both lists


def test_a_shared_list_reaches_the_model_after_an_utterances_own(
    whispers: dict[str, Path], tmp_path: Path
) -> None:
    folder = whispers["english"]
    row = rows_of(folder / "clips.jsonl")[0]

    def confidence(name: str, own: list[str], *options: str) -> float:
        manifest = write_manifest(tmp_path / f"{name}.jsonl", [{**row, "hotwords": own}])
        out = tmp_path / f"{name}.out"
        shardvox("eval", folder / "model", manifest, "--hypotheses", out, *options)
        return json.loads(out.read_text())["confidence"]

    both = confidence("both", ["one", "two"])
    assert confidence("shared", ["one"], "--hotwords=two") == both
    assert confidence("own", ["one"]) != both


def test_a_room_is_cut_where_it_has_long_been_silent(toy: Path, tmp_path: Path) -> None:
    write_noise(tmp_path / "speech.wav", 12345, seed=0)
    response = write_room(tmp_path / "short.wav")
    soundfile.write(tmp_path / "long.flac", np.pad(response, (0, 1801 * RATE)), RATE, "PCM_24")
    short, long = (
        augmented(tmp_path, 1, f"augment.rooms={tmp_path / name}", "augment.room_share=1")
        for name in ("short.wav", "long.flac")
    )
    np.testing.assert_allclose(long, short, atol=1e-5)
    settings = [f"augment.{key}={tmp_path / 'long.flac'}" for key in ("rooms", "noise")]
    usage = capped(*large_inputs.one_step(toy, tmp_path, *settings, "augment.room_share=1"))
    assert usage.status == 0, usage.log
    assert usage.peak_bytes < MEMORY_CAP


def test_a_recording_that_does_not_die_away_is_no_room(toy: Path, tmp_path: Path) -> None:
    write_noise(tmp_path / "street.wav", 31 * RATE, seed=1)
    words = large_inputs.one_step(toy, tmp_path, f"augment.rooms={tmp_path / 'street.wav'}")
    refused(*words[1:], saying="street.wav lasts 31 s and does not die away")


@pytest.mark.parametrize(
    ("name", "options", "saying"),
    [("a.m4b", [], "it lasts 72"), ("a.mka", ["-live", "1"], "it is too long")],
    ids=["by its duration", "streamed"],
)
def test_a_container_past_the_limit_leaves_no_copy_and_its_segments_are_read(
    tmp_path: Path, name: str, options: list[str], saying: str
) -> None:
    row = {"source": str(large_inputs.write_looped(tmp_path / name, 121, *options)), "target": "a"}
    index = f"data.index_dir={tmp_path / 'index'}"
    (problem,) = check(write_manifest(tmp_path / "whole.jsonl", [row]), index, status=2)["problems"]
    assert saying in problem["reason"]
    assert "the limit is 7200 s; list segments" in problem["reason"]
    assert sum(path.stat().st_size for path in tmp_path.glob("index/converted-audio/*/*")) == 0
    segment = write_manifest(tmp_path / "part.jsonl", [{**row, "start": 7230, "end": 7233}])
    assert check(segment, index)["seconds"] == pytest.approx(3)


def test_an_endless_or_huge_text_file_is_refused(toy: Path, tmp_path: Path) -> None:
    with (huge := tmp_path / "huge.toml").open("wb") as file:
        file.truncate(5 * 2**30)
    evaluate = ["eval", toy, toy / "few.jsonl", "--hotwords-file"]
    for words in (["import", "/dev/zero"], [*evaluate, "/dev/zero"], ["train", huge]):
        usage = capped("shardvox", *words)
        assert (usage.status, "is above 128 MiB" in usage.log) == (2, True), usage.log
        assert usage.peak_bytes < MEMORY_CAP
    with subprocess.Popen(["yes", "# more"], stdout=subprocess.PIPE) as endless:
        refused("train", "/dev/stdin", stdin=endless.stdout, saying="is above 128 MiB")


def clip_with_meetings_times(samples: np.ndarray, start: float) -> dict:
    soundfile.write(content := io.BytesIO(), samples, RATE, "FLOAT", format="WAV")
    times = {"begin_time": start, "end_time": start + len(samples) / RATE}
    return {"audio": {"bytes": content.getvalue()}, "text": "the", **times}


def write_rows(path: Path, rows: list[dict]) -> Path:
    return write_parquet(path, {key: [row[key] for row in rows] for key in rows[0]})


def test_parquet_rows_are_not_joined_as_one_recording(
    whispers: dict[str, Path], tmp_path: Path
) -> None:
    noise = np.random.default_rng(0).normal(0, 0.1, 20001)
    timed = [clip_with_meetings_times(noise, start=121 + 2 * row) for row in range(7)]
    plain = [{"audio": row["audio"], "text": row["text"]} for row in timed]
    config, settings = (
        whispers["english"] / "run.toml",
        ["window.joined_share=1", "model.freeze=[]"],
    )
    losses = [
        train(config, tmp_path / name, f"data.train={data}", *settings, "train.max_steps=2").losses
        for name, rows in (("timed", timed), ("plain", plain))
        for data in [write_rows(tmp_path / f"{name}.parquet", rows)]
    ]
    assert losses[0] == losses[1]


def test_noise_that_is_cut_already_gives_the_pieces_of_its_file(tmp_path: Path) -> None:
    write_noise(tmp_path / "speech.wav", 12345, seed=0)
    noise = write_noise(tmp_path / "n.wav", 50001, seed=1)
    row = clip_with_meetings_times(noise, start=121)
    listed = {"source": "n.wav", "start": row["begin_time"], "end": row["end_time"]}
    expected = augmented(tmp_path, 3, f"augment.noise={tmp_path / 'n.wav'}", *ALWAYS_NOISY)
    for corpus in (
        write_rows(tmp_path / "n.parquet", [row]),
        write_manifest(tmp_path / "n.jsonl", [listed]),
    ):
        assert (augmented(tmp_path, 3, f"augment.noise={corpus}", *ALWAYS_NOISY) == expected).all()


@pytest.mark.parametrize("use", ["speech", "held out", "noise"])
def test_the_plan_holds_with_parquet(toy: Path, tmp_path: Path, use: str) -> None:
    data = write_row_groups(tmp_path / "a.parquet", groups=19, rows=7, row_bytes=MIB)
    settings = {
        "speech": [f"data.train={data}", "data.shuffle=true"],
        "held out": [f"data.train={data}", "data.valid_fraction=0.3"],
        "noise": [f"augment.noise={data}", "augment.noise_share=1"],
    }[use] + ["train.max_steps=5", "threads=1"]
    planned = plan(toy / "lora.toml", *settings, f"data.index_dir={tmp_path / 'index'}")
    size = int(planned["peak_memory_bytes"] / USABLE_SHARE) + MIB
    run = train(toy / "lora.toml", tmp_path / "run", *settings, f"train.memory={size}")
    assert 0.75 * size < run.summary["peak_memory_bytes"] < size


def test_the_plan_holds_with_many_workers_that_reverberate(toy: Path, tmp_path: Path) -> None:
    write_room(tmp_path / "room.wav")
    write_noise(tmp_path / "a.wav", 29 * RATE, seed=0)
    data = write_manifest(tmp_path / "m.jsonl", [{"source": "a.wav", "target": "a"}] * 33)
    settings = [f"data.train={data}", f"augment.rooms={tmp_path / 'room.wav'}", "threads=1"]
    settings += [
        "augment.room_share=1",
        "data.workers=8",
        "data.batch_size=3",
        "train.max_steps=11",
    ]
    planned = plan(toy / "lora.toml", *settings)["peak_memory_bytes"]
    run = train(toy / "lora.toml", tmp_path / "run", *settings)
    assert run.summary["peak_memory_bytes"] < planned / USABLE_SHARE
