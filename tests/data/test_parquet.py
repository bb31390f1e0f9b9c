"""Hugging Face's data sets. test_formats.py compares their losses with the other formats'."""

import shutil
import subprocess
from pathlib import Path
from typing import Any

import pytest

from tests.support.checks import check
from tests.support.harness import near, refused, rows_of, train
from tools.harness.parquet_shards import parquet_epochs


def write_parquet(path: Path, columns: dict[str, Any], rows_per_group: int = 3) -> Path:
    import pyarrow.parquet

    pyarrow.parquet.write_table(pyarrow.table(columns), path, row_group_size=rows_per_group)
    return path


@pytest.fixture(scope="module")
def columns(toy: Path) -> dict[str, list]:
    rows = rows_of(toy / "train.jsonl")[:23]
    return {
        "audio": [{"bytes": Path(row["source"]).read_bytes()} for row in rows],
        "text": [row["target"] for row in rows],
    }


def test_the_shuffled_order_is_the_same_on_any_ranks_and_across_a_resume(
    toy: Path, columns: dict[str, list], tmp_path: Path
) -> None:
    data = write_parquet(tmp_path / "train.parquet", columns)
    settings = [f"data.train={data}", f"data.index_dir={tmp_path / 'index'}"]
    settings += ["data.shuffle=true", "data.batch_size=5", "data.valid_fraction=0.13"]
    one = train(toy / "lora.toml", tmp_path / "one", *settings)
    train(toy / "lora.toml", tmp_path / "two", *settings, "train.max_steps=3", ranks=2)
    resumed = train(toy / "lora.toml", tmp_path / "two", *settings)
    assert "resuming" in resumed.log
    assert resumed.losses == near(one.losses)
    seconds = one.column("audio_seconds")
    assert resumed.column("audio_seconds") == near(seconds)

    # The first epoch has each row once that was not held out, and the second has another order.
    held = check(one.folder / "held_out.jsonl")
    steps = one.column("epoch").count(1)
    assert sum(seconds[:steps]) + held["seconds"] == pytest.approx(check(data)["seconds"])
    assert seconds[steps] != seconds[0]
    unpacked = sum(path.stat().st_size for path in tmp_path.glob("index/**/*"))
    assert unpacked < data.stat().st_size / 20


def test_an_epoch_reads_each_byte_about_once_in_memory_that_does_not_grow(
    toy: Path, tmp_path: Path
) -> None:
    small, large = parquet_epochs(toy, tmp_path, groups=23, rows=9, row_bytes=64_000)
    added = large.stored_bytes - small.stored_bytes
    assert 0.95 < (large.read_bytes - small.read_bytes) / added < 1.15
    assert large.peak_bytes - small.peak_bytes < added / 4


def test_nested_columns_can_be_named_and_a_bad_row_has_its_number(
    columns: dict[str, list], tmp_path: Path
) -> None:
    clips = [{"takes": [audio["bytes"]]} for audio in columns["audio"][:5]]
    clips[3] = {"takes": [b"RIFF"]}
    labels = [{"said": text, "scores": [0.5]} for text in columns["text"][:5]]
    data = write_parquet(tmp_path / "a.parquet", {"clip": clips, "label": labels})
    report = check(data, "data.audio_column=clip.takes", "data.text_column=label.said", status=2)
    assert report["manifests"][0]["left"] == ["label.scores"]
    assert (report["utterances"], report["warnings"]) == (4, [])
    assert [problem["where"] for problem in report["problems"]] == [f"{data}:4"]


def test_a_file_that_cannot_be_used_is_refused_with_the_cause(
    columns: dict[str, list], tmp_path: Path
) -> None:
    two_texts = write_parquet(tmp_path / "train.parquet", {**columns, "sentence": columns["text"]})
    refused("check-data", two_texts, saying="name one with data.text_column")
    (cut := tmp_path / "test.parquet").write_bytes(two_texts.read_bytes()[:-99])
    refused("check-data", cut, saying="fetch or copy it again")
    refused("check-data", tmp_path, saying="several splits or subsets")
    refused("check-data", write_parquet(cut, {"audio": [], "text": []}), saying="no utterances")


def test_a_build_without_arrow_says_so(columns: dict[str, list], tmp_path: Path) -> None:
    (tmp_path / "bin").mkdir()
    program = shutil.copy(shutil.which("shardvox"), tmp_path / "bin")  # away from its module
    words = [program, "check-data", write_parquet(tmp_path / "a.parquet", columns)]
    result = subprocess.run(words, capture_output=True, text=True, timeout=300)
    assert result.returncode == 2
    assert "this build of Shardvox has no Arrow" in result.stderr
