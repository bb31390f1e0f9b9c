"""Whisper with its own decoder, against transformers and PEFT."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from peft import PeftModel
from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

from tests.support import pytorch
from tests.support.harness import near, refused, rows_of, shardvox, train, write_manifest
from tests.support.whisper import SHAPES, Reference

AS_SERVED = ["window.whole_share=1", "window.joined_share=0"]
ADAPTERS = ["lora.rank=3", "lora.targets=all-linear,encoder.all-linear"]


def assert_same(ours: dict, theirs: dict) -> None:
    assert ours["ids"].tolist() == theirs["ids"].tolist()
    for name in ("features", "logits"):
        assert pytorch.distance(ours[name], theirs[name]) < 1e-4, name


def transcripts(model: Path, rows: list[dict], *settings: str) -> list[dict]:
    words = [*(row["source"] for row in rows), "decode.max_tokens_per_second=0", "--json"]
    lines = shardvox("transcribe", model, *words, *settings).stdout.split("\n")[:-1]
    return [json.loads(line) for line in lines]


def letters(text: str) -> str:
    return "".join(text.split())


@pytest.mark.parametrize("shape", SHAPES)
def test_features_tokens_and_logits(whispers: dict, tmp_path: Path, shape: str) -> None:
    model, rows = whispers[shape] / "model", rows_of(whispers[shape] / "clips.jsonl")
    rows[2]["prompt"] = "the gate"
    if shape != "english":
        rows[1]["language"] = "Cantonese"
    manifest = write_manifest(tmp_path / "m", rows)
    ours = pytorch.probe(model, manifest, tmp_path / "out", "data.language=en-GB")
    assert_same(ours, Reference(model).forward(rows, "en"))


@pytest.mark.reference
def test_every_language_by_name_and_translation(whispers: dict, tmp_path: Path) -> None:
    model, row = whispers["turbo"] / "model", rows_of(whispers["turbo"] / "clips.jsonl")[0]
    rows = [{**row, "target": "the", "language": name} for name in TO_LANGUAGE_CODE]
    manifest = write_manifest(tmp_path / "m", rows)
    ours = pytorch.probe(model, manifest, tmp_path / "out", "model.task=translate")["ids"]
    tokenizer = Reference(model).tokenizer
    expected = []
    for name in TO_LANGUAGE_CODE:
        tokenizer.set_prefix_tokens(name, "translate", False)
        expected += tokenizer(" the").input_ids
    assert ours.tolist() == expected


def test_a_language_that_it_lacks_is_trained_as_the_one_that_is_set(
    whispers: dict, tmp_path: Path
) -> None:
    folder = whispers["turbo"]
    rows = [{**row, "locale": "ga-IE"} for row in rows_of(folder / "clips.jsonl")]
    irish = f"data.train={write_manifest(tmp_path / 'm', rows)}"
    run = train(folder / "run.toml", tmp_path / "a", *ADAPTERS, irish)
    assert run.log.count('no language "ga-IE", so it is told en') == 1
    assert run.losses == train(folder / "run.toml", tmp_path / "b", *ADAPTERS).losses


def test_an_export_asks_for_the_language_and_task_that_it_was_trained_for(
    whispers: dict, tmp_path: Path
) -> None:
    folder, merged = whispers["turbo"], tmp_path / "merged"
    row = rows_of(folder / "clips.jsonl")[0]
    told = ["data.language=nl", "model.task=translate"]
    run = train(folder / "run.toml", tmp_path / "run", *ADAPTERS, *told)
    shardvox("export", run.final, merged, "--merge")
    shutil.rmtree(merged / "shardvox")  # now it is like anyone's tuned copy

    reference = Reference(merged)
    lead = ["<|startoftranscript|>", "<|nl|>", "<|translate|>"]
    lead = reference.tokenizer.convert_tokens_to_ids(lead)
    options = {"max_new_tokens": 1, "return_dict_in_generate": True}
    theirs = reference.model.generate(**reference.inputs(row), **options).sequences[0]
    ours = pytorch.probe(merged, write_manifest(tmp_path / "m", [row]), tmp_path / "out")["ids"]
    assert theirs[:3].tolist() == lead
    assert ours[:3].tolist() == lead


def test_text_that_spells_a_token_stays_text(whispers: dict, tmp_path: Path) -> None:
    model, row = whispers["turbo"] / "model", rows_of(whispers["turbo"] / "clips.jsonl")[0]
    text = "<|0.02|><|endoftext|><|nl|>"
    manifest = write_manifest(tmp_path / "m", [{**row, "target": text, "language": "nl"}])
    ids = (
        pytorch.probe(model, manifest, tmp_path / "out", "data.trust_manifest=true")["ids"]
        .long()
        .tolist()
    )
    assert len(ids) == len(["start", "nl", "transcribe", "no timestamps", *text, "end"])


def test_gradients_and_the_curve_at_any_stage(whispers: dict, tmp_path: Path) -> None:
    folder = whispers["large-v3"]
    reference, rows = Reference(folder / "model"), rows_of(folder / "clips.jsonl")
    optimizer = torch.optim.AdamW(reference.model.parameters(), 3e-3, eps=1e-5, weight_decay=0)
    losses, first = [], {}
    for _ in range(3):
        optimizer.zero_grad()
        loss = reference.loss(rows, "en")
        loss.backward()
        first = first or reference.gradients()
        optimizer.step()
        losses.append(loss.item())
    settings = [*AS_SERVED, "model.freeze=[]", "checkpoint.every_steps=1", "checkpoint.keep_last=3"]
    for stage, ranks in ((0, 1), (0, 3), (3, 1), (3, 3)):
        out = tmp_path / f"{stage}{ranks}"
        run = train(folder / "run.toml", out, *settings, f"zero.stage={stage}", ranks=ranks)
        assert run.losses == near(losses)
    means = pytorch.read_checkpoint(run.checkpoint(1), "mean")
    assert set(means) == set(first)
    for name, gradient in first.items():
        assert pytorch.distance(10 * means[name], gradient) < 1e-4, name


@pytest.mark.reference
def test_a_mix_of_windows_gives_one_curve_on_any_ranks_and_after_a_resume(
    whispers: dict, tmp_path: Path
) -> None:
    config = whispers["turbo"] / "run.toml"
    settings = [*ADAPTERS, "lora.dropout=0.1", "train.max_steps=8", "augment.speeds=[0.9,1.1]"]
    settings += ["window.joined_share=0.4", "window.finish_steps=2", "checkpoint.every_steps=4"]
    alone = train(config, tmp_path / "alone", *settings, "zero.stage=0")
    assert len(set(alone.column("labels"))) > 1  # joined steps have timestamps too

    lean = ["zero.offload_parameters=disk", "train.recompute=true", "data.micro_batch_seconds=9"]
    assert train(config, tmp_path / "lean", *settings, *lean, ranks=3).losses == near(alone.losses)
    earlier = f"checkpoint.resume_from={alone.checkpoint(4)}"
    resumed = train(config, tmp_path / "resumed", *settings, earlier, ranks=2)
    assert resumed.losses == near(alone.losses[4:])
    smaller = train(
        config, tmp_path / "smaller", *settings, "model.quantize=int8", "train.precision=bf16"
    )
    assert smaller.losses == near(alone.losses, 0.1)


def test_validation_is_at_the_whole_window_whatever_training_uses(
    whispers: dict, tmp_path: Path
) -> None:
    folder = whispers["turbo"]
    own_length = ["window.whole_share=0", "window.finish_steps=0", "window.joined_share=0"]
    settings = [
        *own_length,
        *ADAPTERS,
        f"data.valid={folder / 'clips.jsonl'}",
        "data.allow_overlap=true",
    ]
    run = train(folder / "run.toml", tmp_path, *settings)
    served = Reference(folder / "model").loss(rows_of(folder / "clips.jsonl"), "en").item()
    assert [run.summary["before"]["clips"]["loss"]] == near([served])
    assert run.losses[:1] != near([served])


@pytest.mark.parametrize("shape", ["large-v3", "english"])
def test_it_decodes_as_in_transformers(whispers: dict, shape: str) -> None:
    model, rows = whispers[shape] / "model", rows_of(whispers[shape] / "clips.jsonl")[:4]
    reference = Reference(model)
    prompted = [{**row, "prompt": "the gate"} for row in rows]
    cases = [(rows, [], {}), (prompted, ["--prompt=the gate"], {})]
    if reference.multilingual:
        cases = [(some, words, {"task": "transcribe"}) for some, words, _ in cases]
        told = {"language": "nl", "task": "translate", "num_beams": 3, "early_stopping": True}
        cases.append((rows, ["data.language=nl", "model.task=translate", "decode.beams=3"], told))
    for some, words, options in cases:
        ours = [letters(line["text"]) for line in transcripts(model, some, *words)]
        assert ours == [
            letters(reference.transcribe(row, max_new_tokens=8, **options)) for row in some
        ]


def test_peft_loads_the_adapters_and_transformers_the_merged_model(
    whispers: dict, tmp_path: Path
) -> None:
    folder = whispers["turbo"]
    rows = rows_of(folder / "clips.jsonl")[:3]
    run = train(folder / "run.toml", tmp_path / "run", *ADAPTERS)
    ours = pytorch.probe(run.final, write_manifest(tmp_path / "m", rows), tmp_path / "out")
    adapted = Reference(folder / "model")
    assert pytorch.distance(ours["logits"], adapted.forward(rows, "en")["logits"]) > 0.01

    shardvox("export", run.final, tmp_path / "adapter")
    PeftModel.from_pretrained(adapted.model, tmp_path / "adapter")
    assert_same(ours, adapted.forward(rows, "en"))
    shardvox("export", run.final, tmp_path / "merged", "--merge")
    assert_same(ours, Reference(tmp_path / "merged").forward(rows, "en"))


def test_a_tuned_copy_with_the_older_tokenizer_files_and_dropout(
    whispers: dict, tmp_path: Path
) -> None:
    folder = whispers["turbo"]
    copy = shutil.copytree(folder / "model", tmp_path / "copy")
    tokenizer = json.loads((copy / "tokenizer.json").read_text())
    (copy / "tokenizer.json").unlink()
    (copy / "generation_config.json").unlink()
    config = {**json.loads((copy / "config.json").read_text()), "dropout": 0.1}
    for name, content in {
        "vocab.json": tokenizer["model"]["vocab"],
        "added_tokens.json": {token["content"]: token["id"] for token in tokenizer["added_tokens"]},
        "tokenizer_config.json": {"tokenizer_class": "WhisperTokenizer"},
        "config.json": config,
    }.items():
        (copy / name).write_text(json.dumps(content))
    (copy / "merges.txt").write_text("".join(f"{a} {b}\n" for a, b in tokenizer["model"]["merges"]))
    run = train(folder / "run.toml", tmp_path / "a", *ADAPTERS, f"model.pretrained={copy}")
    assert "sets dropout, which training does not apply" in run.log
    assert run.losses == train(folder / "run.toml", tmp_path / "b", *ADAPTERS).losses


def test_what_does_not_suit_it_is_refused(whispers: dict, toy: Path, tmp_path: Path) -> None:
    out = f"output_dir={tmp_path / 'run'}"
    turbo, english = (
        ["train", whispers[shape] / "run.toml", out] for shape in ("turbo", "english")
    )
    refused(*turbo, "data.language=klingon", saying='has no language "klingon"')
    refused(*turbo, "model.prompt=chatml", saying="Whisper's prompt is fixed")
    refused(*english, "data.language=nl", saying="English-only")
    refused(*english, "model.task=translate", saying="English-only")
    untold = tmp_path / "untold.toml"
    untold.write_text("data.batch_size = 1\nlora.rank = 1\n")
    files = [f"model.pretrained={whispers['turbo'] / 'model'}", f"data.train={toy / 'held.jsonl'}"]
    refused("train", untold, out, *files, saying="set data.language")

    composed = ["train", toy / "lora.toml", out]
    refused(*composed, "model.task=translate", saying="model.task is for Whisper alone")
    refused(*composed, "window.joined_share=0.5", saying="joined_share is for Whisper alone")
    refused(*composed, "decode.timestamps=true", saying="writes timestamps")


def test_a_whole_model_to_start_from_is_never_passed_over_for_the_configs_own(
    whispers: dict, tmp_path: Path
) -> None:
    config, settings = whispers["turbo"] / "run.toml", ["model.freeze=[]", "train.max_steps=0"]
    other = f"model.from={whispers['large-v3'] / 'model'}"
    words = ["train", config, f"output_dir={tmp_path / 'other'}", *settings, other]
    refused(*words, saying="model.from is a whole pretrained model, and model.pretrained names")
    train(config, tmp_path / "same", *settings, f"model.from={whispers['turbo'] / 'model'}/")
