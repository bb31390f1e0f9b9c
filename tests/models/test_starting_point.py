"""A model is not put together from parts that the user did not mean."""

import json
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.support import pytorch
from tests.support.harness import refused, rows_of, shardvox, train, write_manifest

NO_TOKENS = "decode.max_tokens_per_second=0"
OTHER_BASE = "are not those that this model was trained on"


@pytest.mark.parametrize("part", ["encoder", "decoder"])
def test_another_base_is_refused_by_every_command_unless_allowed(
    own_toy: Path, tmp_path: Path, part: str
) -> None:
    config = own_toy / "lora.toml"
    model = train(config, tmp_path / "run", "train.max_steps=0").final
    file = own_toy / part / "model.safetensors"
    save_file({name: -weight for name, weight in load_file(file).items()}, file)
    second = [f"model.from={model}", f"output_dir={tmp_path / 'second'}", "train.max_steps=0"]
    for words in (
        ["export", model, tmp_path / "out", "--merge"],
        ["eval", model, own_toy / "held.jsonl", NO_TOKENS],
        ["transcribe", model, own_toy / "audio/00000.wav", NO_TOKENS],
        ["train", config, *second],
    ):
        assert "model.allow_other_base" in refused(*words, saying=f"model.{part} {OTHER_BASE}")
        shardvox(*words, "model.allow_other_base=true")
    description = json.loads((tmp_path / "second/final/model.json").read_text())
    assert "model.allow_other_base" not in description["settings"]


def test_the_same_base_in_another_type_or_in_shards_is_accepted(
    own_toy: Path, tmp_path: Path
) -> None:
    model = train(own_toy / "lora.toml", tmp_path / "run", "train.max_steps=0").final
    file = own_toy / "decoder/model.safetensors"
    # As the fp32 original of a copy in bf16.
    weights = {name: weight.float() * (1 + 1e-4) for name, weight in load_file(file).items()}
    file.unlink()
    places = {name: f"part-{index % 2}.safetensors" for index, name in enumerate(weights)}
    for shard in set(places.values()):
        save_file({k: v for k, v in weights.items() if places[k] == shard}, file.with_name(shard))
    file.with_suffix(".safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    words = ["transcribe", model, own_toy / "audio/00000.wav", NO_TOKENS]
    shardvox(*words)
    shardvox(*words, "model.untie_head=true")


def test_a_base_that_the_model_replaces_whole_may_change(own_toy: Path, tmp_path: Path) -> None:
    model = train(own_toy / "full.toml", tmp_path / "run", "train.max_steps=0").final
    file = own_toy / "decoder/model.safetensors"
    save_file({name: -weight for name, weight in load_file(file).items()}, file)
    shardvox("transcribe", model, own_toy / "audio/00000.wav", NO_TOKENS)


def test_a_mistyped_exclude_is_refused_and_a_part_that_the_file_lacks_is_not(
    toy: Path, tmp_path: Path
) -> None:
    file = toy / "projector.safetensors"
    save_file({"ctc.weight": torch.ones(3)}, other := tmp_path / "ctc.safetensors")
    words = ["prepare", toy / "lora.toml"]
    for typo, meant in (("projecter", "projector"), ("projector.linear_1", "projector.linear1")):
        entry = f"model.init=[{{path='{file}', excludes=['{typo}']}}]"
        refused(*words, entry, saying=f'did you mean "{meant}"')
    excludes = "excludes=['ctc', 'decoder.', 'encoder.layers.*', 'llm']"
    shardvox(*words, f"model.init=[{{path='{file}', {excludes}}}, {{path='{other}', {excludes}}}]")


def test_two_tensors_for_one_parameter_are_refused_unless_one_is_meant(
    toy: Path, tmp_path: Path
) -> None:
    weights = load_file(toy / "projector.safetensors")
    copies = {
        name.replace("projector", start): weight + offset
        for start, offset in (("a", 1), ("b", 2), ("c", 1))
        for name, weight in weights.items()
    }
    save_file(weights | copies, file := tmp_path / "all.safetensors")
    start = f"model.init=[{{path='{file}', scope_map='a,projector,"
    words = ["prepare", toy / "lora.toml", start + "b,projector', excludes=['c']}]"]
    refused(*words, saying="both stand for projector.linear1.bias")
    entry = start + "c,projector', excludes=['b']}]"
    run = train(toy / "lora.toml", tmp_path / "run", entry, "train.max_steps=0")
    name = "projector.linear1.bias"
    assert torch.equal(pytorch.read_model(run.final)[name], weights[name] + 1)


def test_hotwords_that_whisper_would_not_hear_are_refused_unless_allowed(
    whispers: dict, tmp_path: Path
) -> None:
    folder = whispers["turbo"]
    row = rows_of(folder / "clips.jsonl")[0]
    hotwords = ", ".join(f"word{number}" for number in range(301))
    manifest = write_manifest(tmp_path / "row.jsonl", [{**row, "hotwords": hotwords}])
    for words in (
        ["transcribe", folder / "model", row["source"], "--hotwords", hotwords, NO_TOKENS],
        ["eval", folder / "model", manifest, NO_TOKENS],
    ):
        assert "Whisper takes at most 223" in shardvox(*words, status=2).stderr
        shardvox(*words, "model.cut_hotwords=true")
    settings = [f"data.train={manifest}", "lora.rank=3", "train.max_steps=1"]
    train(folder / "run.toml", tmp_path / "run", *settings)
