"""The released Whispers on real speech, against transformers."""

import csv
import json
import tomllib
from itertools import pairwise
from pathlib import Path

import pytest
from torch.nn.functional import cross_entropy

from tests.support import pytorch
from tests.support.harness import near, refused, shardvox, train, write_manifest
from tests.support.whisper import Reference
from tools.harness.runs import ROOT

DUTCH = ROOT.parent / "shared/speech/dutch"
pytestmark = [
    pytest.mark.reference,
    pytest.mark.skipif(not DUTCH.exists(), reason="needs the Dutch sentences"),
]


def sentences(count: int) -> list[dict]:
    with (DUTCH / "valid.csv").open() as file:
        rows = list(csv.DictReader(file))[:count]
    return [
        {"source": str(DUTCH / row["file_name"]), "target": row["transcription"]} for row in rows
    ]


@pytest.mark.parametrize("size", ["tiny", "base"])
def test_logits_loss_and_gradients(tmp_path: Path, size: str) -> None:
    name, rows = f"openai/whisper-{size}", sentences(1)
    reference, manifest = Reference(name), write_manifest(tmp_path / "m", rows)
    ours = pytorch.probe(name, manifest, tmp_path / "out", "data.language=nl")
    assert pytorch.distance(ours["logits"], reference.forward(rows, "nl")["logits"]) < 1e-4

    # With these weights, transformers' own fp32 gradients are up to 6.5e-4 from its fp64 ones.
    reference.model.double()
    loss = reference.loss(rows, "nl")
    loss.backward()
    config = tmp_path / "run.toml"
    config.write_text(
        f'model = {{ pretrained = "{name}", freeze = [] }}\n'
        'data = { train = "m", batch_size = 1, language = "nl" }\n'
        "window = { whole_share = 1, joined_share = 0 }\ntrain.clip_norm = 0\n"
    )
    run = train(config, tmp_path / "run")
    assert run.losses == near([loss.item()])
    means = pytorch.read_checkpoint(run.checkpoint(1), "mean")
    for weight, gradient in reference.gradients().items():
        assert pytorch.distance(10 * means[weight], gradient) < 1e-3, weight


def test_no_script_is_taught_a_first_token_that_decoding_forbids(tmp_path: Path) -> None:
    name, texts = "openai/whisper-tiny", ["今天天气很好", "สวัสดี", "নমস্কার", "Goedemorgen"]
    manifest = write_manifest(tmp_path / "m", [{**sentences(1)[0], "target": t} for t in texts])
    ids = pytorch.probe(name, manifest, tmp_path / "out", "data.language=zh")["ids"].long().tolist()
    generation = Reference(name).model.generation_config
    firsts = [b for a, b in pairwise(ids) if a == generation.no_timestamps_token_id]
    assert len(firsts) == len(texts)
    assert not set(firsts) & set(generation.begin_suppress_tokens)


@pytest.mark.parametrize("timestamps", [False, True])
def test_greedy_transcripts_in_a_detected_language(timestamps: bool) -> None:
    name, rows = "openai/whisper-tiny", sentences(8)
    words = [*(row["source"] for row in rows), f"decode.timestamps={str(timestamps).lower()}"]
    lines = shardvox("transcribe", name, *words, "--json").stdout.splitlines()
    reference = Reference(name)
    options = {"task": "transcribe", "return_timestamps": timestamps}
    assert [json.loads(line)["text"] for line in lines] == [
        reference.transcribe(row, **options) for row in rows
    ]


@pytest.mark.usefixtures("small")  # its lock keeps the tests of many gigabytes apart
def test_the_released_turbo_gives_transformers_logits_loss_and_transcript(tmp_path: Path) -> None:
    name, rows = "openai/whisper-large-v3-turbo", sentences(1)
    manifest = write_manifest(tmp_path / "m", rows)
    ours = pytorch.probe(name, manifest, tmp_path / "out", "data.language=nl")["logits"]
    (audited,) = map(json.loads, shardvox("audit", name, manifest, "--json").stdout.splitlines())
    reference = Reference(name)
    reference.model.float().requires_grad_(False)
    theirs = reference.forward(rows, "nl")
    assert pytorch.distance(ours, theirs["logits"]) < 1e-4
    assert [audited["loss"]] == near([cross_entropy(theirs["logits"], theirs["targets"]).item()])
    assert audited["transcript"] == reference.transcribe(rows[0], language="nl")


def english(count: int) -> list[dict]:
    folder = DUTCH.parent / "an4/train"
    texts, files = (
        dict(line.split(maxsplit=1) for line in (folder / name).read_text().splitlines())
        for name in ("text", "wav.scp")
    )
    return [
        {"source": str(folder.parent / files[key]), "target": texts[key]}
        for key in list(texts)[::7][:count]
    ]


def test_init_hears_each_manifests_language_and_refuses_a_mix(tmp_path: Path) -> None:
    name, parts = "openai/whisper-base", {"nl": sentences(12), "en": english(12)}
    manifests = [write_manifest(tmp_path / code, rows) for code, rows in parts.items()]
    config = tomllib.loads(shardvox("init", name, *manifests).stdout)
    assert [entry["language"] for entry in config["data"]["train"]] == list(parts)
    mixed = write_manifest(tmp_path / "mixed", parts["nl"] + parts["en"])
    refused("init", name, mixed, saying="several languages")


def test_a_spelling_with_suppressed_symbols_is_learnt_and_served(tmp_path: Path) -> None:
    texts = ["ka:ta 'ono", "'ewa mu:si"]
    rows = [{**row, "target": text} for row, text in zip(sentences(2), texts)]
    manifest = write_manifest(tmp_path / "m", rows)
    settings = ["data.language=nl", "data.valid_fraction=0", "train.max_steps=12", "optim.lr=5e-4"]
    settings += ["window.whole_share=1", "window.joined_share=0", "train.precision=fp32"]
    config = tmp_path / "run.toml"
    config.write_text(shardvox("init", "openai/whisper-tiny", manifest, *settings).stdout)
    assert tomllib.loads(config.read_text())["model"]["symbols"] == ["'", ":"]

    run = train(config, tmp_path / "run")
    heard = shardvox("transcribe", run.final, *(row["source"] for row in rows), "--json").stdout
    assert [json.loads(line)["text"] for line in heard.splitlines()] == texts
    shardvox("export", run.final, tmp_path / "merged", "--merge")
    served = Reference(tmp_path / "merged")
    assert [served.transcribe(row) for row in rows] == texts
    suppressed = served.model.generation_config.suppress_tokens
    assert set(Reference("openai/whisper-tiny").model.generation_config.suppress_tokens) > set(
        suppressed
    )
    assert len(suppressed) > 80


def test_init_says_when_it_borrows_a_tag(tmp_path: Path) -> None:
    unheard_of = [{**row, "target": "wa ámitúúngá obia", "language": "mdw"} for row in sentences(4)]
    result = shardvox("init", "openai/whisper-tiny", write_manifest(tmp_path / "m", unheard_of))
    config = tomllib.loads(result.stdout)
    assert config["data"]["language"] == "nl"
    assert (config["optim"]["lr"], config["checkpoint"]["best_by"]) == (3e-4, "cer")
    assert "groups" not in config["optim"]  # the decoder has a language to learn
    assert "borrows the likeliest tag, nl" in result.stderr
