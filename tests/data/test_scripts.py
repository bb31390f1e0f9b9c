"""Scores in scripts with no spaces, and in those whose case is not English's."""

import json
from pathlib import Path

import pytest

from tests.support.harness import Run, rows_of, shardvox, write_manifest


def units_of(model: Run, toy: Path, out: Path, rows: list[dict], *settings: str) -> list[list[str]]:
    """Those of each reference, as MER counts them."""
    clips = rows_of(toy / "train.jsonl")
    manifest = write_manifest(out / "m", [{**clip, **row} for clip, row in zip(clips, rows)])
    words = [f"--hypotheses={out / 'h.jsonl'}", "decode.max_tokens_per_second=0", *settings]
    shardvox("eval", model.final, manifest, *words)
    lines = map(json.loads, (out / "h.jsonl").read_text().splitlines())
    return [[said for said, _ in line["alignment"] if said] for line in lines]


def test_each_character_counts_where_words_have_no_spaces(
    tuned: Run, toy: Path, tmp_path: Path
) -> None:
    texts = ["ฝนตกหนัก", "ສະບາຍດີ", "សួស្តី", "မင်္ဂလာပါ", "コーヒーをください", "བཀྲ་ཤིས"]
    rows = [{"target": text} for text in [*texts, "ใช้ wifi\u200bได้", "안녕 하세요"]]
    assert units_of(tuned, toy, tmp_path, rows) == [
        *map(list, texts),
        [*"ใช้", "wifi", *"ได้"],
        ["안녕", "하세요"],
    ]


@pytest.mark.parametrize("key", ["score.normalize", "data.clean"])
def test_case_is_folded_as_each_language_does(
    tuned: Run, toy: Path, tmp_path: Path, key: str
) -> None:
    cases = [
        ("ΣΟΦΟΣ ΛΟΓΟΣ.", "", ["σοφος", "λογος."]),
        ("IRMAK İNCE", "tr-TR", ["ırmak", "ince"]),
        ("ILIK", "Azerbaijani", ["ılık"]),
        ("Irmağı", "", ["ırmağı"]),
        ("IT IS İZMIR", "en", ["it", "is", "izmir"]),
        ("IT IS", "", ["it", "is"]),
    ]
    rows = [{"target": text, "language": language} for text, language, _ in cases]
    assert units_of(tuned, toy, tmp_path, rows, f"{key}=lowercase") == [case[2] for case in cases]
