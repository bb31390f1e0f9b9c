"""Adapters that PEFT wrote: each gives its logits, or is refused for the true cause."""

import json
import shutil
from pathlib import Path
from typing import Any

import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

from tests.support import families, pytorch, whisper
from tests.support.harness import near, refused, rows_of, shardvox, train, write_manifest

pytestmark = pytest.mark.filterwarnings("ignore:Model has `tie_word_embeddings=True`")
TEXT_LAYERS = r".*language_model.*q_proj"


def adapt(model: torch.nn.Module, folder: Path, **config: Any) -> PeftModel:
    """Changes `model` as training would, and saves the adapter."""
    torch.manual_seed(0)
    adapted = get_peft_model(model, LoraConfig(r=3, **config))
    for weight in adapted.parameters():
        if weight.requires_grad:
            weight.data += 0.1 * torch.randn_like(weight)
    adapted.save_pretrained(folder, save_embedding_layers=False)
    return adapted


def assert_logits(model: Path, manifest: Path, expected: torch.Tensor) -> None:
    logits = pytorch.probe(model, manifest, manifest.with_suffix(".probe"))["logits"]
    assert pytorch.distance(logits, expected) < 1e-4


def is_untied(model: Path) -> bool:
    return "model.untie_head" in json.loads((model / "model.json").read_text())["settings"]


def first_row(manifest: Path, scratch: Path) -> tuple[Path, list[dict[str, Any]]]:
    rows = rows_of(manifest)[:1]
    return write_manifest(scratch / "row.jsonl", rows), rows


@pytest.mark.parametrize(
    ("saved", "tying"),
    [(["lm_head"], False), (["embed_tokens"], False), (["lm_head", "embed_tokens"], True)],
    ids=["head", "embedding", "ensure_weight_tying"],
)
def test_its_own_tables_on_a_tied_decoder_give_pefts_logits_also_in_the_exports(
    speech_llms: dict, tmp_path: Path, saved: list[str], tying: bool
) -> None:
    folder = speech_llms["qwen3_asr"]
    manifest, rows = first_row(folder / "short.jsonl", tmp_path)
    reference = families.Reference("qwen3_asr", folder / "model")
    adapt(
        reference.model,
        tmp_path / "peft",
        target_modules=TEXT_LAYERS,
        modules_to_save=saved,
        ensure_weight_tying=tying,
    )
    expected = reference.forward(rows)["logits"]
    words = [f"lora.init_from={tmp_path / 'peft'}", "train.max_steps=0"]
    run = train(folder / "run.toml", tmp_path / "run", *words)
    assert is_untied(run.final) != tying
    assert_logits(run.final, manifest, expected)

    shardvox("export", run.final, tmp_path / "adapter")
    shardvox("export", run.final, tmp_path / "merged", "--merge")
    adapted = families.Reference("qwen3_asr", folder / "model")
    PeftModel.from_pretrained(adapted.model, tmp_path / "adapter")
    for loaded in (adapted, families.Reference("qwen3_asr", tmp_path / "merged")):
        assert pytorch.distance(loaded.forward(rows)["logits"], expected) < 1e-4
    assert_logits(tmp_path / "merged", manifest, expected)


@pytest.fixture
def with_own_head(toy: Path, tmp_path: Path) -> list[str]:
    """Settings that start the toy from an adapter with an output layer, in the older file."""
    decoder = AutoModelForCausalLM.from_pretrained(toy / "decoder", dtype=torch.float32)
    adapt(
        decoder, folder := tmp_path / "peft", target_modules=["q_proj"], modules_to_save=["lm_head"]
    )
    file = folder / "adapter_model.safetensors"
    torch.save(load_file(file), file.with_suffix(".bin"))
    file.unlink()
    return [f"lora.init_from={folder}", f"data.train={toy / 'held.jsonl'}"]


def test_a_composed_model_with_its_own_head_resumes_and_exports(
    toy: Path, tmp_path: Path, with_own_head: list[str]
) -> None:
    config = toy / "lora.toml"
    manifest, rows = first_row(toy / "held.jsonl", tmp_path)
    run = train(config, tmp_path / "run", *with_own_head, "train.max_steps=0")
    reference = pytorch.Transformers(run.final)
    reference.decoder = AutoModelForCausalLM.from_pretrained(toy / "decoder", dtype=torch.float32)
    PeftModel.from_pretrained(reference.decoder, tmp_path / "peft")
    expected = reference.forward(rows)["logits"]
    assert_logits(run.final, manifest, expected)
    shardvox("export", run.final, tmp_path / "merged", "--merge")
    reference.decoder = AutoModelForCausalLM.from_pretrained(
        tmp_path / "merged/decoder", dtype=torch.float32
    )
    assert pytorch.distance(reference.forward(rows)["logits"], expected) < 1e-4

    words = [*with_own_head, "train.max_steps=2"]
    resumed = train(config, run.folder, *words, "zero.stage=3", ranks=2)
    assert resumed.losses == near(train(config, tmp_path / "whole", *words).losses)
    assert is_untied(resumed.final)


def test_a_run_that_began_with_one_table_keeps_it_and_is_warned(
    toy: Path, tmp_path: Path, with_own_head: list[str]
) -> None:
    for words in (["model.untie_head=false", "train.max_steps=1"], ["train.max_steps=2"]):
        run = train(toy / "lora.toml", tmp_path / "run", *with_own_head, *words)
        assert "its logits are not PEFT's" in run.log
    assert (len(run.losses), is_untied(run.final)) == (2, False)


def test_untying_a_trained_table_changes_no_logits(toy: Path, tmp_path: Path) -> None:
    manifest, _ = first_row(toy / "held.jsonl", tmp_path)
    run = train(toy / "full.toml", tmp_path / "run", f"data.train={manifest}", "train.max_steps=1")
    tied = pytorch.probe(run.final, manifest, tmp_path / "tied")["logits"]
    untied = pytorch.probe(run.final, manifest, tmp_path / "untied", "model.untie_head=true")
    assert pytorch.distance(untied["logits"], tied) < 1e-6


def test_one_on_all_of_whisper_loads_on_whisper_and_names_the_cause_on_its_encoder(
    whispers: dict, toy: Path, tmp_path: Path
) -> None:
    folder = whispers["turbo"]
    manifest, rows = first_row(folder / "clips.jsonl", tmp_path)
    reference = whisper.Reference(folder / "model")
    adapt(
        reference.model,
        tmp_path / "peft",
        target_modules="all-linear",
        modules_to_save=["proj_out"],
    )
    words = [f"lora.init_from={tmp_path / 'peft'}", "train.max_steps=0"]
    run = train(folder / "run.toml", tmp_path / "run", *words)
    assert_logits(run.final, manifest, reference.forward(rows, "en")["logits"])
    refused(
        "export", run.final, tmp_path / "out", "--format=whisper-cpp", saying="tied output layer"
    )
    refused("prepare", toy / "lora.toml", *words, saying="give that Whisper as model.pretrained")


@pytest.mark.parametrize("layer", ["lm_head", "embed_tokens"])
def test_factors_on_a_table_are_refused_with_the_remedy(
    toy: Path, tmp_path: Path, layer: str
) -> None:
    decoder = AutoModelForCausalLM.from_pretrained(toy / "decoder")
    adapt(decoder, tmp_path, target_modules=["q_proj", layer])
    words = ["prepare", toy / "lora.toml", f"lora.init_from={tmp_path}"]
    assert layer in refused(*words, saying="take no adapter here, so merge it")


def test_no_tensor_of_an_adapter_is_dropped(toy: Path, tmp_path: Path) -> None:
    folder = shutil.copytree(toy / "adapter", tmp_path / "peft")
    file = folder / "adapter_model.safetensors"
    words = ["prepare", toy / "lora.toml", f"lora.init_from={folder}"]
    tensors = load_file(toy / "adapter" / file.name)
    save_file({**tensors, "base_model.model.score.weight": torch.ones(3)}, file)
    refused(*words, saying="match no parameter: decoder.score.weight")
    file.unlink()
    refused(*words, saying="has no adapter_model.safetensors or adapter_model.bin")
