"""Bad input ends every rank with status 2 and one message that names it."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import soundfile
import torch
from safetensors.torch import load_file, save_file

from tests.support.harness import Run, edit_json, refused, rows_of, shardvox, train, write_manifest
from tools.harness.runs import ROOT


def refuse(toy: Path, out: Path, *settings: str, saying: str, ranks: int = 1) -> str:
    return refused(
        "train",
        toy / "lora.toml",
        f"output_dir={out / 'run'}",
        *settings,
        saying=saying,
        ranks=ranks,
    )


@pytest.mark.parametrize(
    ("setting", "saying", "ranks"),
    [
        ("zero.stgae=3", "unknown key zero.stgae; did you mean zero.stage?", 3),
        ("lora.targets=q_prj", '"q_prj" matches no layer of the decoder', 3),
        ("device=cuda", "device = cuda, but", 3),
        ("model.projector.hidden=7", "projector.linear1.weight is [88, 240], expected [7, 240]", 3),
        ("zero.stage=4", "zero.stage must be from 0 to 3, not 4", 1),
        ("optim.learning_rate=1", "unknown key optim.learning_rate; here that is optim.lr.", 1),
        ("schedule.warmup=3", "did you mean schedule.warmup_steps or", 1),
        ("train.report_to=none", "`shardvox config` lists the keys", 1),
        ("lora.targets=encoder.gate_proj", "matches no layer of the encoder", 1),
        ("lora.rank=4", "lora.rank does not fit", 1),
        ("model.freeze=encoedr", 'did you mean "encoder"?', 1),
        ("model.freeze=*,*lora_*", "nothing is trainable", 1),
        ("model.prompt=no audio", "{audio}", 1),
        ("model.stop_token=<eos>", "<eos>", 1),
        ("model.decoder=./absent", "absent", 1),
        ("data.train=absent.jsonl", "absent.jsonl", 1),
        ("data.batch_seconds=5", "one of data.batch_size and data.batch_seconds", 1),
        ("optim.groups=[{match='head', lr=1}]", '"head" matches no parameter', 1),
        ("schedule.kind=warmuplr", "needs schedule.warmup_steps", 1),
        ("checkpoint.final=best", "set data.valid", 1),
        ("checkpoint.resume_from=absent", "not a complete checkpoint", 1),
        ("output_dir=/proc/run", "cannot write in output_dir", 1),
    ],
)
def test_a_bad_setting(toy: Path, tmp_path: Path, setting: str, saying: str, ranks: int) -> None:
    refuse(toy, tmp_path, setting, saying=saying, ranks=ranks)


def test_a_missing_or_truncated_weight_file(own_toy: Path, tmp_path: Path) -> None:
    path = own_toy / "decoder/model.safetensors"
    path.write_bytes(path.read_bytes()[:-1])
    refuse(own_toy, tmp_path, saying=f"{path} is truncated", ranks=3)
    path.unlink()
    refuse(own_toy, tmp_path, saying=str(path), ranks=3)


def test_a_missing_weight_is_random_only_if_allowed_by_name(own_toy: Path, tmp_path: Path) -> None:
    path = own_toy / "decoder/model.safetensors"
    weights = load_file(path)
    del weights["model.layers.1.mlp.up_proj.weight"]
    save_file(weights, path)
    refuse(own_toy, tmp_path, saying="decoder.model.layers.1.mlp.up_proj.weight", ranks=2)
    run = train(own_toy / "lora.toml", tmp_path / "run", "model.allow_missing=decoder.*.up_proj")
    assert "decoder.model.layers.1.mlp.up_proj.weight" in load_file(run.final / "model.safetensors")


def test_a_tensor_that_matches_nothing(own_toy: Path, tmp_path: Path) -> None:
    save_file({"proj.linear1.bias": torch.zeros(88)}, own_toy / "projector.safetensors")
    refuse(
        own_toy,
        tmp_path,
        saying="proj.linear1.bias. The nearest name to the first is projector.linear1.bias",
    )


@pytest.mark.parametrize(
    ("file", "key", "value"),
    [
        ("decoder/config.json", "model_type", "mistral"),
        ("decoder/config.json", "rope_parameters", {"rope_type": "yarn"}),
        ("decoder/config.json", "use_sliding_window", True),
        ("decoder/config.json", "quantization_config", {"bits": 4}),
        ("decoder/config.json", "hidden_size", "72"),
        ("decoder/tokenizer.json", "normalizer", {"type": "Precompiled"}),
        ("encoder/config.json", "activation_function", "relu"),
        ("encoder/preprocessor_config.json", "hop_length", 100),
        ("adapter/adapter_config.json", "use_dora", True),
        ("adapter/adapter_config.json", "rank_pattern", {"(": 2}),
    ],
)
def test_an_unsupported_feature(
    own_toy: Path, tmp_path: Path, file: str, key: str, value: Any
) -> None:
    edit_json(own_toy / file, **{key: value})
    assert file in refuse(own_toy, tmp_path, saying=key)


@pytest.mark.parametrize("fault", ["absent", "noise", "empty", "long", "cut", "nan"])
def test_bad_audio_that_only_one_rank_reads(toy: Path, tmp_path: Path, fault: str) -> None:
    path = tmp_path / ("$(touch x).flac" if fault == "cut" else "$(touch x).wav")
    samples = np.random.default_rng(0).normal(
        0, 0.1, {"empty": 0, "long": 480_001}.get(fault, 32000)
    )
    if fault == "nan":
        samples[9] = np.nan
    if fault != "absent":
        soundfile.write(path, samples, 16000, "FLOAT" if fault == "nan" else None)
    if fault in ("noise", "cut"):
        path.write_bytes(path.read_bytes()[:20000] if fault == "cut" else b"not audio" * 99)
    rows = rows_of(toy / "few.jsonl")
    rows[10]["source"] = str(path)
    manifest = write_manifest(tmp_path / "bad.jsonl", rows)
    assert str(path) in refuse(
        toy, tmp_path, f"data.train={manifest}", "zero.stage=3", saying="bad.jsonl:11: ", ranks=3
    )


def test_a_broken_manifest_line(own_toy: Path, tmp_path: Path) -> None:
    with (own_toy / "train.jsonl").open("a") as manifest:
        manifest.write('{"source": "audio/00000.wav", "target": "cut\n')
    refuse(own_toy, tmp_path, saying="train.jsonl:257: not valid JSON", ranks=3)


def test_a_transcript_longer_than_the_context(toy: Path, tmp_path: Path) -> None:
    rows = [{**rows_of(toy / "few.jsonl")[0], "target": "9 " * 2000}]
    refuse(
        toy,
        tmp_path,
        f"data.train={write_manifest(tmp_path / 'long.jsonl', rows)}",
        saying="context of 2048",
    )


def test_a_bad_command_line(toy: Path) -> None:
    refused("train", saying="CONFIG", ranks=2)
    refused("eval", toy, toy / "few.jsonl", saying="is not a MODEL")
    refused("average", toy, "--best", "2", saying="no checkpoints")
    assert "Example" in shardvox("eval", "--help").stdout


def test_every_key_of_another_trainer_leads_to_one_of_ours() -> None:
    ours = re.findall(r'\{"\w+", "(\S+)"\}', (ROOT / "workflows/setup/key_hints.cpp").read_text())
    assert "optim.lr" in ours
    assert set(ours) <= set(re.findall(r"^\| `(\S+)`", shardvox("config").stdout, re.M))


@pytest.mark.parametrize(
    ("word", "saying"),
    [
        ("trian", "did you mean train?"),
        ("evaluate", "did you mean eval?"),
        ("run.toml", "no command run.toml. The commands are init, check-data"),
    ],
)
def test_a_mistyped_subcommand(word: str, saying: str) -> None:
    refused(word, "run.toml", saying=saying)


@pytest.mark.parametrize(
    "line",
    [
        "export MODEL URL",
        "export URL out",
        "train URL",
        "train CONFIG output_dir=URL",
        "train CONFIG model.init=URL",
        "eval MODEL URL",
        "eval MODEL a.jsonl --report URL",
        "transcribe MODEL URL",
        "transcribe MODEL a.wav --format srt --output URL",
    ],
)
def test_a_url_is_never_taken_for_a_path(tuned: Run, toy: Path, tmp_path: Path, line: str) -> None:
    url, places = "hf://lab/model", {"MODEL": tuned.final, "CONFIG": toy / "lora.toml"}
    words = [places.get(word, word.replace("URL", url)) for word in line.split()]
    refused(*words, saying=f"{url} is a URL", cwd=tmp_path, env={"HF_HUB_OFFLINE": "1"})
    assert not list(tmp_path.iterdir())


def test_a_launcher_that_mpi_cannot_join_is_not_taken_for_one_rank(toy: Path) -> None:
    refused("train", toy / "lora.toml", saying="started 4 tasks", env={"SLURM_STEP_NUM_TASKS": "4"})


@pytest.mark.parametrize("rank", ["RANK", "LOCAL_RANK"])
def test_a_start_by_torchrun_says_what_to_use(toy: Path, rank: str) -> None:
    words = ["prepare", toy / "lora.toml"]
    refused(*words, saying="mpirun -n 4", env={rank: "0", "WORLD_SIZE": "4"})
    shardvox(*words, env={rank: "0", "WORLD_SIZE": "1"})


@pytest.mark.parametrize(
    ("words", "trainer"),
    [
        ("swift sft --model a/b --dataset c --tuner_type lora", "ms-swift"),
        ("--model_name_or_path=a/b --num_train_epochs 3", "transformers' Trainer"),
        ("factory.yaml", "LLaMA-Factory"),
        ("python tune.py --epochs 3", "another trainer"),
    ],
)
def test_another_trainers_command_is_sent_to_init(tmp_path: Path, words: str, trainer: str) -> None:
    (tmp_path / "factory.yaml").write_text("model_name_or_path: a/b\nfinetuning_type: lora\n")
    assert trainer in refused("import", *words.split(), saying="shardvox init", cwd=tmp_path)
