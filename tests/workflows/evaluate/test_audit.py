import json
from pathlib import Path

import pytest
import soundfile

from tests.support import families, whisper
from tests.support.harness import refused, rows_of, shardvox, train, write_manifest


def audited(model: Path, manifest: Path, *words: str | Path, ranks: int = 1) -> list[dict]:
    lines = shardvox("audit", model, manifest, "--json", *words, ranks=ranks).stdout
    return [json.loads(line) for line in lines.split("\n")[:-1]]


@pytest.mark.parametrize("family", ["qwen3_asr", "turbo"])
def test_each_loss_is_transformers(speech_llms: dict, whispers: dict, family: str) -> None:
    folder = {**speech_llms, **whispers}[family]
    settings = ["decode.max_tokens_per_second=0", *(["data.language=en"] * (family == "turbo"))]
    found = audited(folder / "model", folder / "clips.jsonl", *settings)
    losses = {line["source"]: line["loss"] for line in found}
    for row in rows_of(folder / "clips.jsonl")[:3]:
        if family == "turbo":
            expected = whisper.Reference(folder / "model").loss([row], "en")
        else:
            expected = families.Reference(family, folder / "model").loss([row])
        assert losses[row["source"]] == pytest.approx(expected.item(), abs=1e-4)


def test_wrong_labels_come_first_with_their_reasons_and_can_be_left_out(
    toy: Path, tmp_path: Path
) -> None:
    texts = [
        "open the gate",
        "feed all of the hens",
        "mind your step",
        "call me later",
        "who is it",
    ]
    rows = [{**row, "target": text} for row, text in zip(rows_of(toy / "held.jsonl"), texts)]
    right = f"data.train={write_manifest(tmp_path / 'right', rows)}"
    model = train(toy / "full.toml", tmp_path / "run", right, "train.max_steps=80").final
    rows[0]["target"] = "sixty big ducks\x1b[2J"
    rows[1]["target"] = "feed all"
    rows[3]["target"] = "call me later or never again"
    manifest = write_manifest(tmp_path / "wrong", rows)

    found = audited(model, manifest, "--drop=3", "--output", tmp_path / "clean")
    assert {line["key"]: line["reason"] for line in found[:3]} == {
        rows[0]["key"]: "the model hears something else",
        rows[1]["key"]: "the label lacks words that the model hears",
        rows[3]["key"]: "the label has words that the model does not hear",
    }
    assert [line["score"] < 0.1 for line in found] == [False] * 3 + [True] * 2
    assert rows_of(tmp_path / "clean") == [{**rows[n], "written_by": "shardvox"} for n in (2, 4)]
    on_three = audited(model, manifest, ranks=3)
    assert [line["score"] for line in on_three] == pytest.approx(
        [x["score"] for x in found], abs=1e-4
    )

    text = shardvox("audit", model, manifest).stdout
    assert "\x1b" not in text
    assert [line.split("\t")[0] for line in text.splitlines()] == [x["source"] for x in found]
    inside = manifest.rename(tmp_path / "metadata.jsonl")
    refused("audit", model, tmp_path, "--drop=1", "--output", inside, saying="replace the input")


def test_words_invented_for_no_speech_do_not_count_against_its_label(
    whispers: dict, tmp_path: Path
) -> None:
    row = {**rows_of(whispers["turbo"] / "clips.jsonl")[1], "target": ""}
    manifest = write_manifest(tmp_path / "m", [row])
    (line,) = audited(whispers["turbo"] / "model", manifest, "data.allow_empty=true")
    assert line["transcript"] and line["score"] == pytest.approx(line["loss"] / 4)


def test_what_the_model_cannot_take_is_named_and_the_rest_is_ranked(
    whispers: dict, tmp_path: Path
) -> None:
    rows = rows_of(whispers["turbo"] / "clips.jsonl")[:2]
    soundfile.write(tmp_path / "long.wav", [0.1] * 16000 * 31, 16000)
    bad = [{"source": name, "target": "a"} for name in ("long.wav", "absent.wav")]
    manifest = write_manifest(tmp_path / "m", [{**rows[0], "target": "x " * 500}, *bad, rows[1]])
    words = [manifest, "--drop=0", "--output", tmp_path / "out"]
    result = shardvox("audit", whispers["turbo"] / "model", *words)
    assert len(rows_of(tmp_path / "out")) == 3  # another model may take the long ones
    assert [line.split("\t")[0] for line in result.stdout.splitlines()] == [rows[1]["source"]]
    for line, cause in ((1, "the prompt, audio and transcript"), (2, "lasts 31"), (3, "absent")):
        assert any(f"m:{line}: " in said and cause in said for said in result.stderr.splitlines())
