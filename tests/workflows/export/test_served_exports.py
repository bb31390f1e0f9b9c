"""The composed model that transformers has a class for, and the card of every export."""

import json
import re
import shutil
import sys
from pathlib import Path

import pytest
import torch
import transformers

from tests.support import pytorch
from tests.support.harness import LAST_STEP, Run, refused, rows_of, shardvox, train
from tests.support.served import train_voxtral


@pytest.fixture(scope="module")
def voxtral(toy: Path, tmp_path_factory: pytest.TempPathFactory) -> Run:
    folder = tmp_path_factory.mktemp("voxtral")
    return train_voxtral(toy / "encoder", toy / "decoder", toy / "held.jsonl", folder, steps=3)


def test_init_composes_a_model_whose_export_the_cards_own_code_runs_in_transformers(
    voxtral: Run, toy: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    shardvox("export", voxtral.final, folder := tmp_path / "out")
    assert not list(folder.glob("*.py"))
    row = rows_of(toy / "held.jsonl")[0]
    code = re.findall(r"```python\n(.*?)```", (folder / "README.md").read_text(), re.S)[0]
    monkeypatch.setattr(sys, "argv", ["transcribe.py", str(folder), row["source"]])
    found: dict = {}
    exec(code.replace("max_new_tokens=most_tokens", "max_new_tokens=8"), found)
    for model in (voxtral.final, folder):
        words = ["transcribe", model, row["source"], "decode.max_tokens_per_second=0"]
        assert shardvox(*words).stdout.split() == found["text"].split()

    ours = pytorch.probe(voxtral.final, toy / "held.jsonl", tmp_path / "probe")
    prompt = found["inputs"]["input_ids"][0].tolist()
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    answer = tokenizer(row["target"], add_special_tokens=False).input_ids
    inputs = {
        **found["inputs"],
        "input_ids": torch.tensor([prompt + answer]),
    }
    logits = found["model"](**inputs).logits[0, len(prompt) - 1 :]
    assert pytorch.distance(ours["logits"][: len(logits)], logits) < 1e-4


def test_what_a_runtime_cannot_serve_is_refused_and_leaves_nothing(
    voxtral: Run, tuned: Run, toy: Path, whispers: dict, tmp_path: Path
) -> None:
    out = tmp_path / "out"
    refused("export", tuned.final, out, "--format=gguf", saying="model.projector.kind=voxtral")
    refused(
        "export", voxtral.final, out, "--format=whisper-cpp", saying="whisper.cpp takes Whisper"
    )
    refused("export", whispers["turbo"] / "model", out, "--format=whisper-cpp", saying="four times")
    words = ["export", voxtral.final, out, "--format=gguf"]
    refused(*words, "model.prompt={audio} Text:", saying="[BEGIN_AUDIO]{audio}")
    refused(*words, "model.projector.stack=4", saying="try 5, 6 or 10")
    refused(*words, "model.encoder_window=exact", saying="whole 30 s window")
    refused(*words, "--round", saying="leave out --round")
    assert not list(tmp_path.iterdir())


def test_a_card_has_the_data_the_settings_and_the_scores_and_no_path(
    toy: Path, tmp_path: Path
) -> None:
    settings = [f"data.train={toy / 'few.jsonl'}", f"data.valid={toy / 'held.jsonl'}"]
    settings += ["valid.decode=true", "decode.max_tokens_per_second=1", "train.max_steps=2"]
    run = train(toy / "lora.toml", tmp_path / "run", *settings, "optim.lr=0.125", LAST_STEP)

    def card(model: Path, name: str, *options: str) -> str:
        shardvox("export", model, tmp_path / name, *options)
        return (tmp_path / name / "README.md").read_text()

    first = card(run.final, "merged", "--merge")
    assert "On 11 utterances" in first
    assert "optim.lr = 0.125" in first
    assert str(toy.parent) not in first
    for when, name in (("before", "Before"), ("after", "This one")):
        (scores,) = run.summary[when].values()
        assert f"| {name} | {scores['loss']:.4f} | {scores['wer']:.2%} |" in first
    assert card(run.checkpoint(2), "checkpoint") == first
    assert card(tmp_path / "merged", "again") == first
    assert "were not validated" in card(run.final, "blend", "--blend=0.5")

    alone = shutil.copytree(run.final, tmp_path / "alone")
    description = json.loads((alone / "model.json").read_text())
    del description["history"]  # as the first release wrote it
    (alone / "model.json").write_text(json.dumps(description))
    assert "no record of its training" in card(alone, "old")
