"""What is known to be misread does not train, and what can be read rightly is."""

import json
import os
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import soundfile

from tests.support.harness import Run, near, refused, rows_of, shardvox, train, write_manifest

Rows = list[dict[str, Any]]
TRUST = "data.trust_manifest=true"


@pytest.fixture
def rows(toy: Path) -> Rows:
    return rows_of(toy / "train.jsonl")


def words_for(toy: Path, folder: Path, rows: Rows) -> list[str | Path]:
    manifest = write_manifest(folder / "m.jsonl", rows)
    return ["train", toy / "lora.toml", f"output_dir={folder / 'run'}", f"data.train={manifest}"]


MISREAD = {
    "paths": (lambda n, row: {"target": f"texts/{n}.lab"}, "a file's path", TRUST),
    "one path": (
        lambda n, row: {"target": Path(row["source"]).stem + ".txt"} if n == 7 else {},
        "m.jsonl:8: the transcript is a file's path",
        TRUST,
    ),
    "times": (
        lambda n, row: {"onset": 0.5, "tmax": 2},
        "onset, tmax",
        "data.start_column=onset data.end_column=tmax",
    ),
    "clock times": (
        lambda n, row: {"from": "00:00:01,5"},
        "not used: from",
        "data.ignore_columns=from",
    ),
    "foreign names": (
        lambda n, row: {"source": row["source"][:-5] + "0.wav", "debut": n / 9, "fin": 2},
        "under several transcripts",
        "data.start_column=debut data.end_column=fin",
    ),
    "a pair": (
        lambda n, row: {"source": row["source"][:-5] + "0.wav", "stamp": [n / 9, 2]},
        "under several transcripts",
        "data.start_column=stamp.0 data.end_column=stamp.1",
    ),
    "another suffix": (
        lambda n, row: {"target": Path(row["source"]).stem + ".wrd"},
        "a file's path",
        TRUST,
    ),
    "two texts": (
        lambda n, row: {"transcription": "A"},
        "target and transcription",
        "data.text_column=target",
    ),
    "two texts once": (
        lambda n, row: {"sentence": "A" if n == 3 else row["target"]},
        "m.jsonl:4: the keys sentence and target differ",
        "data.ignore_columns=sentence",
    ),
}


@pytest.mark.parametrize("case", MISREAD)
def test_a_misread_manifest_is_refused_until_the_user_says_what_it_means(
    toy: Path, tuned: Run, rows: Rows, tmp_path: Path, case: str
) -> None:
    change, saying, remedy = MISREAD[case]
    words = words_for(toy, tmp_path, [row | change(n, row) for n, row in enumerate(rows[:12])])
    refused(*words, saying=saying)
    refused("eval", tuned.final, tmp_path / "m.jsonl", saying=saying)
    assert saying in shardvox("check-data", tmp_path / "m.jsonl", status=2).stdout
    shardvox(*words, "train.max_steps=1", *remedy.split())


def test_what_only_looks_like_those_trains(toy: Path, rows: Rows, tmp_path: Path) -> None:
    rows = [
        row | {"from": "en", "start_date": "2020-01-02", "text": row["target"]} for row in rows[:30]
    ]
    rows[0] |= {"target": "readme.txt", "text": ""}
    rows.append(rows[1] | {"key": "again", "target": "as another heard it", "text": None})
    words = words_for(toy, tmp_path, rows)
    shardvox(*words, "train.max_steps=1")
    refused(*words, "data.language_column=tongue", saying="language_column = tongue has no effect")


WRONG_AUDIO = {
    "silent": lambda samples: 0 * samples + 0.2,
    "far out of range": lambda samples: 32768 * samples,
    "cancelling": lambda samples: np.stack([samples, -samples], axis=1),
}


@pytest.mark.parametrize("fault", WRONG_AUDIO)
def test_wrong_audio_is_skipped_and_listed_up_to_one_percent(
    toy: Path, rows: Rows, tmp_path: Path, fault: str
) -> None:
    samples, rate = soundfile.read(rows[0]["source"])
    soundfile.write(wrong := tmp_path / "wrong.wav", WRONG_AUDIO[fault](samples), rate, "FLOAT")
    bad = [{**rows[0], "key": f"bad{n}", "source": str(wrong)} for n in range(3)]
    one_step = ["train.max_steps=1", "data.batch_size=8"]
    shardvox(*words_for(toy, tmp_path, bad[:2] + rows), *one_step, ranks=2)
    run = Run(tmp_path / "run")
    clean = train(toy / "lora.toml", tmp_path / "clean", *one_step, "data.batch_size=6")
    assert run.losses == near(clean.losses)
    listed = (run.folder / "skipped.jsonl").read_text().splitlines()
    assert [json.loads(line)["key"] for line in listed] == ["bad0", "bad1"]

    shutil.rmtree(run.folder)
    refused(*words_for(toy, tmp_path, bad + rows), *one_step, saying="more than the 1%")


def test_aishells_spaces_go_in_any_format_and_other_chinese_keeps_its_own(
    tuned: Run, rows: Rows, tmp_path: Path
) -> None:
    text = "甚至 出现 交易 ok 停滞"
    (speaker := tmp_path / "wav/train/S0002").mkdir(parents=True)
    shutil.copy(rows[0]["source"], speaker / "u1.wav")
    (tmp_path / "transcript").mkdir()
    (tmp_path / "transcript/all.txt").write_text(f"u1 {text}\n")
    listed = [{**rows[0], "key": key, "target": text} for key in ("BAC009S0002W0122", "other")]
    manifests = [speaker.parent, write_manifest(tmp_path / "data.list", listed)]
    shardvox("eval", tuned.final, *manifests, "--hypotheses", out := tmp_path / "h.jsonl")
    references = [json.loads(line)["reference"] for line in out.read_text().splitlines()]
    assert references == ["甚至出现交易 ok 停滞"] * 2 + [text]


def test_what_shardvox_writes_reads_the_same_under_the_settings_that_made_it(
    toy: Path, tuned: Run, rows: Rows, tmp_path: Path
) -> None:
    segments = [{"a": row["source"], "b": row["target"], "c": 500, "d": 1750} for row in rows[:20]]
    manifest = write_manifest(tmp_path / "m.jsonl", segments)
    settings = ["data.time_unit=milliseconds", "data.audio_column=a", "data.text_column=b"]
    settings += ["data.start_column=c", "data.end_column=d", "decode.max_tokens_per_second=1"]
    shardvox(
        "audit", tuned.final, manifest, *settings, "--drop=2", "--output=clean.jsonl", cwd=tmp_path
    )
    clean = f"data.train={tmp_path / 'clean.jsonl'}"
    run = train(toy / "lora.toml", tmp_path / "run", *settings, clean, "data.valid_fraction=0.3")
    assert run.column("audio_seconds")[0] == 8 * 1.25
    held = shardvox("transcribe", tuned.final, run.folder / "held_out.jsonl", "--json", *settings)
    (piece,) = json.loads(held.stdout.splitlines()[0])["pieces"]
    assert (piece["start"], piece["end"]) == (
        0.5,
        1.75,
    )  # in the recording, as other formats have it


def test_a_commands_audio_follows_its_file(tuned: Run, rows: Rows, tmp_path: Path) -> None:
    audio = shutil.copy(rows[0]["source"], tmp_path / "a b.wav")
    (tmp_path / "wav.scp").write_text(f"u1 cat '{audio}' |\n")
    (tmp_path / "text").write_text("u1 a\n")

    def seconds() -> float:
        words = ["transcribe", tuned.final, tmp_path, "--json", "data.allow_commands=true"]
        return json.loads(shardvox(*words).stdout)["pieces"][-1]["end"]

    assert seconds() == soundfile.info(audio).duration
    os.replace(shutil.copy(rows[1]["source"], tmp_path / "new.wav"), audio)
    assert seconds() == soundfile.info(audio).duration


def test_init_leaves_out_a_little_long_speech_and_refuses_to_leave_out_much(
    whispers: dict[str, Path], rows: Rows, tmp_path: Path
) -> None:
    soundfile.write(long := tmp_path / "long.wav", np.sin(np.arange(31 * 16000)), 16000)
    rows.insert(0, {"source": str(long), "target": "long"})
    words = ["init", whispers["turbo"] / "model", tmp_path / "m.jsonl", "data.language=en"]
    write_manifest(tmp_path / "m.jsonl", rows)
    assert "max_seconds = 30" in shardvox(*words).stdout
    write_manifest(tmp_path / "m.jsonl", rows[:40])
    refused(*words, saying="give data.max_seconds=30")
    shardvox(*words, "data.max_seconds=30")
