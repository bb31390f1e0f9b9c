"""What is in a transcript and was not said, and text files under other names."""

import json
from pathlib import Path

import numpy as np
import pytest
import soundfile

from tests.support.checks import check
from tests.support.harness import Run, refused, shardvox, write_manifest


def record(path: Path, form: str = "WAV") -> Path:
    path.parent.mkdir(exist_ok=True)
    soundfile.write(path, np.random.default_rng(0).normal(0, 0.1, 6 * 16000), 16000, format=form)
    return path


def references(model: Run, manifest: Path, *settings: str) -> list[str]:
    out = manifest.parent / "hypotheses.jsonl"
    words = [f"--hypotheses={out}", "decode.max_tokens_per_second=0", *settings]
    shardvox("eval", model.final, manifest, *words)
    return [json.loads(line)["reference"] for line in out.read_text().splitlines()]


def test_markup_in_a_manifest_is_not_words(tuned: Run, tmp_path: Path) -> None:
    texts = {
        "<|0.00|> open it<|1.24|><|2.50|> and go<|3.00|>": "open it and go",
        "<|startoftranscript|><|nl|><|transcribe|><|notimestamps|> kom<|endoftext|>": "kom",
        "<|zh|><|NEUTRAL|><|Speech|><|woitn|>你好": "你好",
        "[00:00.000 --> 00:02.000] first [00:02.000 --> 00:04.000] second": "first second",
        "[0.00s -> 2.40s] third": "third",
        "<|nl|><|0.00|> kom hier<|1.00|><|endoftext|>": "kom hier",
        "read John [3:16] and [3:17]": "read John [3:16] and [3:17]",
        "so [0:58] it goes [1:02] on": "so it goes on",
        "YES <COMMA> SIR <PERIOD>": "YES, SIR.",
        "at 10:30 see [1] and <|endoftext|>": "at 10:30 see [1] and <|endoftext|>",
        "ignore_time_segment_in_scoring": None,
        "<MUSIC>": None,
    }
    rows = [
        {"source": str(record(tmp_path / f"{index}.wav")), "target": text}
        for index, text in enumerate(texts)
    ]
    manifest = write_manifest(tmp_path / "m.jsonl", rows)
    assert references(tuned, manifest) == list(filter(None, texts.values()))
    assert references(tuned, manifest, "data.trust_manifest=true") == list(texts)


@pytest.mark.parametrize(
    ("content", "texts", "seconds"),
    [
        ("0.500000\t2.000000\topen it\n3.000000\t5.500000\tand go\n", ["open it", "and go"], 4),
        ("0,5\t2,0\topen it\r\n\\\t80,0\t900,0\r\n4,0\t4,0\tpoint\r\n", ["open it"], 1.5),
        (
            "[00:01.000 --> 00:02.500] open it\n[00:03.000 --> 00:04.000] go\n",
            ["open it", "go"],
            2.5,
        ),
        ("0 96000 open it\n", ["open it"], 6),
        ("2000 30000 open\n30000 90000 it\n", ["open it"], 6),
        ("0:00\nopen it\n0:03\nand go\n", ["open it and go"], 6),
        ("00:00:01 open it\n00:00:03 and go\n", ["open it and go"], 6),
        ("1999 2000 and 2001\n", ["1999 2000 and 2001"], 6),
        ("10:30 is too late\n", ["10:30 is too late"], 6),
        ("3.50 4.20 or more\n", ["3.50 4.20 or more"], 6),
        ("0\t2.5\topen it\n2.5\t4\tand go\n", ["open it", "and go"], 4),
        ("0\t2\topen it\n2\t5\tand go\n", ["open it", "and go"], 5),
        ("0\t96000\topen it\n", ["open it"], 6),
        ("3:16 For God\n3:17 For he\n", ["3:16 For God 3:17 For he"], 6),
        ("9:00 - 9:30 tea\n9:30 - 9:45 talk\n", ["9:00 - 9:30 tea 9:30 - 9:45 talk"], 6),
        ("1,2,3 go\n1,000,000, he said\n", ["1,2,3 go 1,000,000, he said"], 6),
    ],
    ids=[
        "audacity",
        "audacity in germany",
        "whisper",
        "timit",
        "timit's words",
        "youtube",
        "starts",
        "years",
        "a time",
        "prices",
        "a whole second",
        "whole seconds",
        "samples with tabs",
        "verses",
        "an agenda",
        "counting",
    ],
)
def test_times_at_the_start_of_lines(
    tuned: Run, tmp_path: Path, content: str, texts: list[str], seconds: float
) -> None:
    record(tmp_path / "corpus/talk.wav").with_suffix(".txt").write_bytes(content.encode())
    assert references(tuned, tmp_path / "corpus") == texts
    assert check(tmp_path / "corpus")["seconds"] == pytest.approx(seconds)


@pytest.mark.parametrize(
    ("content", "line"),
    [
        ("start\tend\ttext\n0.0\t2.0\topen it\n", 1),
        ("0.0\t2.0\topen it\n\n2.0\t4.0\tand\ngo\n", 4),
        ("0.5 2.0 open it\n2.0 4.0 and\ngo\n", 3),
        ("0:00\nopen it\n0:03\nand\ngo\n", 5),
        ("anna\t\t0.5\t2.0\topen it\n", 1),
        ("1\n00:00:00,000 --> 00:00:02,000\nopen it\n", 1),
    ],
    ids=["header", "wrapped", "wrapped with spaces", "wrapped on youtube", "elan", "subrip"],
)
def test_a_line_without_times_among_timed_ones_is_named(
    tmp_path: Path, content: str, line: int
) -> None:
    record(tmp_path / "corpus/talk.wav").with_suffix(".txt").write_text(content)
    (problem,) = check(tmp_path / "corpus", status=2)["problems"]
    assert f"line {line} (" in problem["reason"]


@pytest.mark.parametrize(
    "content",
    [
        "0.5,2.0,open it\n3.0,5.5,7\n",
        "0,2,open it\n",
        "1,5;2,0;open it\r\n3;5,5;and go\r\n",
        '"0.5"\t"2.0"\t"open it"\n',
        "0E-06\t2.0\topen it\n3.0E+00\t5.5\tand go\n",
        "start,end,text\n0:00:01,0:00:02,open it\n0:00:03,0:00:05,and go\n",
    ],
    ids=["commas", "whole seconds", "semicolons", "quotes", "exponents", "a header and a clock"],
)
def test_labels_that_a_spreadsheet_saved_are_not_words(tmp_path: Path, content: str) -> None:
    record(tmp_path / "corpus/talk.wav").with_suffix(".txt").write_bytes(content.encode())
    (problem,) = check(tmp_path / "corpus", status=2)["problems"]
    assert "spreadsheet" in problem["reason"]


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        ("1.50 4.20 open it\n", "taken as words"),
        ("0.0\t2.0\topen it\n3.0\t3.0\tand go\n", "its words are left out"),
    ],
    ids=["a lone pair", "a point"],
)
def test_a_doubtful_reading_of_times_is_reported(
    tmp_path: Path, content: str, warning: str
) -> None:
    record(tmp_path / "corpus/talk.wav").with_suffix(".txt").write_text(content)
    (found,) = check(tmp_path / "corpus")["warnings"]
    assert warning in found["reason"]


def test_a_lone_file_of_an_unknown_kind_is_a_transcript_only_if_named(tmp_path: Path) -> None:
    record(tmp_path / "corpus/talk.wav").with_suffix(".log").write_text("Recorded with gain 40\n")
    refused("check-data", tmp_path / "corpus", saying="data.text_suffix=.log")
    assert check(tmp_path / "corpus", "data.text_suffix=.log")["utterances"] == 1


def test_subtitles_beside_audio_are_refused_by_name(tmp_path: Path) -> None:
    record(tmp_path / "corpus/talk.wav").with_suffix(".srt").write_text("1\n")
    refused("check-data", tmp_path / "corpus", saying="end in .srt")


def test_suffixes_in_capitals(tuned: Run, tmp_path: Path) -> None:
    record(tmp_path / "corpus/SA1.WAV", "NIST").with_suffix(".TXT").write_text("0 96000 go\n")
    (tmp_path / "corpus/SA1.PHN").write_text("0 3050 h#\n")
    assert references(tuned, tmp_path / "corpus") == ["go"]


def test_texts_under_another_suffix_are_found_or_chosen(tuned: Run, tmp_path: Path) -> None:
    corpus = record(tmp_path / "corpus/story.1.wav").parent
    (corpus / "story.1.orth.cleaned").write_text("wa ámi\n")
    (corpus / "story.1.TextGrid").write_text('File type = "ooTextFile"\n')
    assert references(tuned, corpus) == ["wa ámi"]
    (corpus / "story.1.fr").write_text("il a dit\n")
    message = refused("check-data", corpus, saying="data.text_suffix")
    assert ".fr, .orth.cleaned;" in message
    assert references(tuned, corpus, "data.text_suffix=.fr") == ["il a dit"]
    refused("check-data", corpus, "data.text_suffix=.en", saying=".orth.cleaned")


def test_a_prompt_that_gives_the_answer_away_is_refused(tuned: Run, tmp_path: Path) -> None:
    row = {"source": str(record(tmp_path / "a.wav")), "target": "open it", "prompt": "Open it."}
    manifest = write_manifest(tmp_path / "m.jsonl", [row])
    refused("eval", tuned.final, manifest, saying="the prompt is the transcript")
    assert references(tuned, manifest, "data.ignore_columns=prompt") == ["open it"]
