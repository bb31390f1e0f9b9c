"""What `check-data` doubts with no model, and absent transcripts."""

from pathlib import Path

import numpy as np
import pytest
import soundfile

from tests.support.checks import check
from tests.support.corpora import chat
from tests.support.harness import rows_of, shardvox, write_manifest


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
        f"{training}": "under several transcripts. If they are segments of it",
        f"{training}:3": "silent",
        f"{training}:4": "too long for its 0.5 s",
        f"{training}:5": "too long",
        f"{training}:6": "too short",
        f"{training}:8": f"{training}:1 has the same audio under another transcript",
        f"{validation}:1": f"{training}:2 has the same audio, so validating",
    }
    warnings = check(*words)["warnings"]
    assert [warning["where"] for warning in warnings] == list(expected)
    for warning in warnings:
        assert expected[warning["where"]] in warning["reason"]
    assert "7 warnings" in shardvox("check-data", *words).stdout


def test_audio_that_is_probably_misread_gets_a_warning_with_its_cause(tmp_path: Path) -> None:
    speech = np.random.default_rng(0).normal(0, 0.1, 17600)
    soundfile.write(tmp_path / "integers.wav", 32768 * speech, 16000, "FLOAT")
    soundfile.write(tmp_path / "inverted.wav", np.stack([speech, -speech], 1), 16000)
    soundfile.write(tmp_path / "zeros.wav", 0 * speech, 16000)
    soundfile.write(tmp_path / "clip.wav", speech, 16000)
    soundfile.write(tmp_path / "other.wav", speech[::-1], 16000)
    causes = {
        "other.wav,,,other.txt": "the transcript is a file's path",
        "clip.wav,0.4,1.5,open the gate": "the segment is as long as its file and ends past it",
        "integers.wav,,,open the gate": "a float WAV holds 16-bit integers",
        "inverted.wav,,,open the gate": "its channels cancel",
        "zeros.wav,,,open the gate": "the audio is silent",
    }
    (table := tmp_path / "m.csv").write_text("\n".join(["file_name,start,end,text", *causes]))
    report = check(table, "data.trust_manifest=true")
    assert report["seconds"] == pytest.approx(1.1 * len(causes))  # the clip keeps its start
    reasons = {warning["where"]: warning["reason"] for warning in report["warnings"]}
    assert len(report["warnings"]) == len(causes)
    for line, cause in enumerate(causes.values(), 2):
        assert cause in reasons[f"{table}:{line}"]


def test_an_absent_transcript_is_never_taken_for_no_speech(toy: Path, tmp_path: Path) -> None:
    source = rows_of(toy / "held.jsonl")[0]["source"]
    recording = {"sources": [{"type": "file", "source": source}]}
    cut = {"id": "a", "duration": 1, "recording": recording, "supervisions": []}
    assert check(write_manifest(tmp_path / "m", [cut]), "data.allow_empty=true")["utterances"] == 1
    turns = chat({"source": source, "target": None})["messages"]
    absent = [{"source": source, "traget": "a typo"}, {"messages": turns}]
    write_manifest(tmp_path / "m", [*absent, {**cut, "supervisions": [{"start": 0}]}])
    (tmp_path / "table").write_text(f"file_name,text\n{source}\n")
    words = [tmp_path / "m", tmp_path / "table", "data.allow_empty=true"]
    assert shardvox("check-data", *words, status=2).stdout.count("is missing") == 4
