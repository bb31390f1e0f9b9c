"""Breakdowns, intervals, comparisons and hotwords, against jiwer and SciPy."""

import csv
import json
from pathlib import Path

import jiwer
import numpy as np
import pytest
import scipy.stats
import torch

from tests.support.corpora import cut, joined, kaldi
from tests.support.harness import Run, refused, rows_of, shardvox, write_manifest
from tests.support.scored import score
from tests.support.whisper import Reference

SHORT = "decode.max_tokens_per_second=1"


def evaluated(*words: str | Path, ranks: int = 1) -> list[dict]:
    lines = shardvox("eval", *words, "--json", ranks=ranks).stdout.splitlines()
    return [json.loads(line) for line in lines]


@pytest.mark.parametrize(("other_rate", "significant"), [(0.21, False), (0.3, True)])
def test_intervals_and_the_paired_test(
    tmp_path: Path, other_rate: float, significant: bool
) -> None:
    rng = np.random.default_rng(0)
    lengths = rng.integers(1, 20, 151)
    own, other = rng.binomial(lengths, 0.2), rng.binomial(lengths, other_rate)
    rows = [
        {"target": "a " * n, "own": "b " * i + "a " * (n - i), "other": "a " * (n - j)}
        for n, i, j in zip(lengths, own, other)
    ]
    summary = score(rows, tmp_path)
    against = summary["against"]

    def interval(errors: np.ndarray) -> object:
        options = {"paired": True, "method": "percentile", "rng": 0}
        result = scipy.stats.bootstrap((errors, lengths), lambda e, n: e.sum() / n.sum(), **options)
        return pytest.approx(list(result.confidence_interval), abs=0.003)

    assert summary["wer_interval"] == interval(own)
    assert against["difference"] == pytest.approx((own - other).sum() / lengths.sum())
    assert against["difference_interval"] == interval(own - other)
    test = scipy.stats.permutation_test((own - other,), np.sum, permutation_type="samples", rng=0)
    assert against["p_value"] == pytest.approx(test.pvalue, abs=0.04)
    assert against["significant"] == significant
    assert (against["better"], against["worse"]) == ((own < other).sum(), (own > other).sum())


def test_hotwords_are_counted_as_phrases_without_case_or_punctuation(tmp_path: Path) -> None:
    listed = "New York, Ada，北京"
    pairs = [
        ("to new york now", "to New York, now"),
        ("ada and ada", "ada and ida"),
        ("a new car", "ada new cat"),
        ("去北京", "去北京北京"),
    ]
    rows = [{"target": a, "own": b, "other": a, "hotwords": listed} for a, b in pairs]
    summary = score([*rows, {"target": "ada", "own": "x", "other": "x"}], tmp_path)
    assert summary["hotwords"] == {
        "utterances": 4,
        "spoken": 4,
        "recalled": 3,
        "recall": 0.75,
        "false_alarms": 2,
        "with_distractor": 1,
        "error_rate_on_list": pytest.approx(3 / 6),
        "error_rate_off_list": pytest.approx(2 / 7),
    }
    assert summary["against"]["hotwords"]["recall"] == 1


def test_a_column_groups_alike_in_every_format(tuned: Run, toy: Path, tmp_path: Path) -> None:
    rows = rows_of(toy / "held.jsonl")
    for row, speaker, age in zip(rows, "aabbc", ["child", "child", "adult", "adult", ""]):
        row.update(speaker=speaker, age=age)
    lines = write_manifest(tmp_path / "m.jsonl", [{k: v for k, v in r.items() if v} for r in rows])
    with (tmp_path / "m.csv").open("w") as file:
        cells = [[row[name] for name in ("source", "target", "speaker", "age")] for row in rows]
        csv.writer(file).writerows([["path", "text", "Speaker ID", "AGE"], *cells])
    (kaldi(tmp_path, rows) / "utt2spk").write_text(
        "".join(f"{r['key']} {r['speaker']}\n" for r in rows)
    )
    (tmp_path / "spk2age").write_text("a child\nb adult\n")
    cuts = [cut(row, *times) for row, times in zip(rows, joined(tmp_path, rows))]
    for row, each in zip(rows, cuts):
        each["supervisions"][0].update(speaker=row["speaker"], custom={"age": row["age"]})
    manifests = [lines, tmp_path / "m.csv", tmp_path, write_manifest(tmp_path / "cuts", cuts)]

    options = ["--by", "age", "--by", "speaker", "--hypotheses", tmp_path / "out", SHORT]
    summaries = evaluated(tuned.final, *options, *manifests, ranks=2)
    assert [summary["manifest"] for summary in summaries] == list(map(str, manifests))
    assert [summary["by"] for summary in summaries] == [summaries[0]["by"]] * 4
    heard = [json.loads(line) for line in (tmp_path / "out").open()][: len(rows)]
    assert [(h["audio"], h["speaker"]) for h in heard] == [
        (r["source"], r["speaker"]) for r in rows
    ]
    assert [group["value"] for group in summaries[0]["by"]["age"]] == ["", "adult", "child"]
    for group in summaries[0]["by"]["age"]:
        own = [h for h, row in zip(heard, rows) if row["age"] == group["value"]]
        expected = jiwer.wer([h["reference"] for h in own], [h["hypothesis"] for h in own])
        assert group["wer"] == pytest.approx(expected)

    text = shardvox("eval", tuned.final, tmp_path, "--by=spk2age", "--by=duration", SHORT).stdout
    assert "  child\n" in text and "  (none)\n" in text and "  10 to 15 s\n" in text
    refused("eval", tuned.final, lines, "--by=gender", saying="has no column")


def test_against_scores_each_model_as_it_would_be_alone(
    tuned: Run, toy: Path, whispers: dict
) -> None:
    words = [toy / "held.jsonl", SHORT]
    other = whispers["turbo"] / "model"
    (both,) = evaluated(tuned.final, *words, "--against", other, ranks=2)
    alone = [evaluated(model, *words)[0]["cer"] for model in (tuned.final, other)]
    assert [both["cer"], both["against"]["cer"]] == alone
    text = shardvox("eval", tuned.final, *words, "--against", tuned.final).stdout
    assert "+0.00 points" in text and "could be chance (p = 1)" in text
    refused("eval", tuned.final, *words, "--report", words[0], saying="would replace the input")


def test_a_list_reaches_the_model_unless_it_is_withheld(whispers: dict, tmp_path: Path) -> None:
    model, row = whispers["turbo"] / "model", rows_of(whispers["turbo"] / "clips.jsonl")[2]
    (tmp_path / "list").write_text("gate\r\n\r\nthe hens\r\n", encoding="utf-16")

    def confidence(*options: str | Path, **fields: str) -> float:
        manifest = write_manifest(tmp_path / "m", [{**row, "target": "open the gate", **fields}])
        (summary,) = evaluated(model, manifest, "--hypotheses", tmp_path / "out", SHORT, *options)
        assert summary.get("hotwords", {}).get("spoken") == (1 if options or fields else None)
        return json.loads((tmp_path / "out").read_text())["confidence"]

    told, untold = confidence(hotwords="gate, the hens"), confidence()
    assert told != untold
    assert confidence("--hotwords-file", tmp_path / "list") == told
    assert confidence("--hotwords=gate,the hens", "--withhold-hotwords") == untold


def test_the_confidence_is_the_geometric_mean_of_the_tokens_probabilities(
    whispers: dict, tmp_path: Path
) -> None:
    model, row = whispers["turbo"] / "model", rows_of(whispers["turbo"] / "clips.jsonl")[2]
    words = ["data.language=en", "decode.max_tokens_per_second=0", "--hypotheses", tmp_path / "out"]
    shardvox("eval", model, write_manifest(tmp_path / "m", [row]), *words)
    reference = Reference(model)
    inputs = reference.inputs(row)
    options = {"language": "en", "max_new_tokens": 8, "force_unique_generate_call": True}
    ids = reference.model.generate(**inputs, **options)
    logits = reference.model(inputs["input_features"], decoder_input_ids=ids[:, :-1]).logits
    loss = torch.nn.functional.cross_entropy(logits[0, 3:], ids[0, 4:])
    confidence = json.loads((tmp_path / "out").read_text())["confidence"]
    assert confidence == pytest.approx((-loss).exp().item(), rel=1e-4)
