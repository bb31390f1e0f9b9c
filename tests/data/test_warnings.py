"""What `check-data` doubts with no model, and empty transcripts."""

import json
from pathlib import Path

import numpy as np
import pytest
import soundfile

from tests.support.corpora import FORMATS, chat
from tests.support.harness import rows_of, shardvox, write_manifest


def checked(*words: str | Path) -> dict:
    return json.loads(shardvox("check-data", *words, "--json").stdout)


def test_each_doubt_names_its_line_and_none_is_an_error(tmp_path: Path) -> None:
    rng = np.random.default_rng(0)

    def clip(name: str, seconds: float, text: str, level: float = 0.1, offset: float = 0) -> dict:
        soundfile.write(tmp_path / name, offset + rng.normal(0, level, int(16000 * seconds)), 16000)
        return {"source": name, "target": text}

    rows = [
        clip("fine.wav", 2, "open the gate"),
        clip("quiet.wav", 2, "open the gate", level=0.003),
        clip("silent.wav", 2, "open the gate", level=0.0001, offset=0.2),
        clip("fast.wav", 0.5, "open the gate " * 3),
        clip("fast-chinese.wav", 0.5, "今天天气很好我们"),
        clip("slow.wav", 25, "open"),
        {"source": "fine.wav", "target": "Open the gate!"},
        {"source": "fine.wav", "target": "shut the door"},
        clip("no-speech.wav", 20, "", level=0),
    ]
    soundfile.write(tmp_path / "copy.flac", soundfile.read(tmp_path / "quiet.wav")[0], 16000)
    training = write_manifest(tmp_path / "train", rows)
    validation = write_manifest(tmp_path / "valid", [{**rows[1], "source": "copy.flac"}])
    words = [training, validation, "data.allow_empty=true"]
    expected = {
        f"{training}:3": "silent",
        f"{training}:4": "too long for its 0.5 s",
        f"{training}:5": "too long",
        f"{training}:6": "too short",
        f"{training}:8": f"{training}:1 has the same audio under another transcript",
        f"{validation}:1": f"{training}:2 has the same audio, so validating",
    }
    warnings = checked(*words)["warnings"]
    assert [warning["where"] for warning in warnings] == list(expected)
    for warning in warnings:
        assert expected[warning["where"]] in warning["reason"]
    assert "6 warnings" in shardvox("check-data", *words).stdout


@pytest.mark.parametrize("form", [form for form in FORMATS if "lhotse" not in form])
def test_an_empty_transcript_needs_its_setting(toy: Path, tmp_path: Path, form: str) -> None:
    rows = rows_of(toy / "held.jsonl")
    rows[1]["target"] = ""
    manifest = FORMATS[form](tmp_path, rows)
    assert "data.allow_empty=true" in shardvox("check-data", manifest, status=2).stderr
    assert checked(manifest, "data.allow_empty=true")["utterances"] == len(rows)


def test_an_absent_transcript_is_never_taken_for_no_speech(toy: Path, tmp_path: Path) -> None:
    source = rows_of(toy / "held.jsonl")[0]["source"]
    recording = {"sources": [{"type": "file", "source": source}]}
    cut = {"id": "a", "duration": 1, "recording": recording, "supervisions": []}
    assert (
        checked(write_manifest(tmp_path / "m", [cut]), "data.allow_empty=true")["utterances"] == 1
    )
    turns = chat({"source": source, "target": None})["messages"]
    absent = [{"source": source, "traget": "a typo"}, {"messages": turns}]
    write_manifest(tmp_path / "m", [*absent, {**cut, "supervisions": [{"start": 0}]}])
    (tmp_path / "table").write_text(f"file_name,text\n{source}\n")
    words = [tmp_path / "m", tmp_path / "table", "data.allow_empty=true"]
    assert shardvox("check-data", *words, status=2).stdout.count("is missing") == 4
