"""Model folders as people have them: what is not used is named, and a refusal has the remedy."""

import json
import shutil
import unicodedata
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.support import pytorch
from tests.support.families import Reference
from tests.support.harness import (
    edit_json,
    refused,
    rows_of,
    shardvox,
    train,
    write_manifest,
)

POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 12345\n"


def test_dropout_in_a_config_is_named_and_changes_nothing(
    toy: Path, own_toy: Path, tmp_path: Path
) -> None:
    edit_json(own_toy / "encoder/config.json", dropout=0.1, apply_spec_augment=True)
    edit_json(own_toy / "decoder/config.json", attention_dropout=0.1)
    words = [f"data.train={toy / 'held.jsonl'}", "train.max_steps=1"]
    run = train(own_toy / "lora.toml", tmp_path / "run", *words)
    assert (
        "encoder/config.json sets dropout, apply_spec_augment, which training does not" in run.log
    )
    assert "decoder/config.json sets attention_dropout, which training does not" in run.log
    assert run.losses == train(toy / "lora.toml", tmp_path / "plain", *words).losses


def test_dropout_in_qwen3s_audio_tower_is_named(speech_llms: dict, tmp_path: Path) -> None:
    folder = speech_llms["qwen3_asr"]
    config = shutil.copytree(folder / "model", tmp_path / "model") / "config.json"
    edit_json(
        config, audio_config={**json.loads(config.read_text())["audio_config"], "dropout": 0.1}
    )
    log = shardvox("prepare", folder / "run.toml", f"model.pretrained={config.parent}").stderr
    assert "sets dropout, which training does not apply" in log


def test_every_tensor_that_is_not_used_is_named(toy: Path, own_toy: Path) -> None:
    tensors = load_file(toy / "decoder/model.safetensors")
    tensors["model.layers.0.self_attn.rotary_emb.inv_freq"] = torch.ones(6)
    save_file(tensors, own_toy / "decoder/model.safetensors")
    projector = load_file(toy / "projector.safetensors")
    torch.save({"model": projector, "ema": dict(projector), "epoch": 3}, own_toy / "init.pt")
    words = ["prepare", own_toy / "full.toml", f"model.init={own_toy / 'init.pt'}"]
    log = shardvox(*words).stderr
    assert "have no place in this model: model.decoder.embed_positions.weight" in log
    assert "rotary_emb.inv_freq is not read" in log
    assert "init.pt: the tensors under ema are not read" in log


@pytest.mark.parametrize("file", ["decoder/tokenizer.json", "encoder/model.safetensors"])
def test_a_git_lfs_pointer(own_toy: Path, file: str) -> None:
    (own_toy / file).write_text(POINTER)
    assert file in refused("prepare", own_toy / "lora.toml", saying="run `git lfs pull`")


def test_only_sentencepieces_file(own_toy: Path) -> None:
    (own_toy / "decoder/tokenizer.json").rename(own_toy / "decoder/tokenizer.model")
    message = refused("prepare", own_toy / "lora.toml", saying="SentencePiece's tokenizer.model")
    assert "save_pretrained" in message


def test_openais_file_in_place_of_a_model(toy: Path, tmp_path: Path) -> None:
    torch.save({"dims": {"n_mels": 80}, "model_state_dict": {}}, file := tmp_path / "small.pt")
    refused("eval", file, toy / "held.jsonl", saying="convert_openai_to_hf.py")


def test_a_language_key_counts_as_the_transcripts_prefix(speech_llms: dict, tmp_path: Path) -> None:
    folder = speech_llms["qwen3_asr"]
    row = rows_of(folder / "short.jsonl")[0]
    rows = [{**row, "language": language} for language in ("French", "fr", "fr-CA")]
    rows.append({**row, "target": "language French<asr_text>" + row["target"], "language": "de"})
    manifest = write_manifest(tmp_path / "m.jsonl", [*rows, row])
    reference = Reference("qwen3_asr", folder / "model")
    french, unnamed = (reference.forward([row], name)["ids"] for name in ("French", "None"))
    ids = pytorch.probe(folder / "model", manifest, tmp_path / "probe")["ids"]
    assert ids.long().tolist() == len(rows) * french.tolist() + unnamed.tolist()


def test_decomposed_accents_score_as_composed_ones(toy: Path, tmp_path: Path) -> None:
    row = {**rows_of(toy / "few.jsonl")[0], "target": "café"}
    decomposed = {**row, "target": unicodedata.normalize("NFD", row["target"])}
    words = [f"data.train={write_manifest(tmp_path / 'a.jsonl', [row])}", "train.max_steps=25"]
    run = train(toy / "full.toml", tmp_path / "run", *words)
    manifest = write_manifest(tmp_path / "b.jsonl", [decomposed])
    words = ["--json", "--withhold-hotwords", "--hotwords", decomposed["target"]]
    scores = json.loads(shardvox("eval", run.final, manifest, *words).stdout)
    assert (scores["wer"], scores["cer"], scores["hotwords"]["recall"]) == (0, 0, 1)
