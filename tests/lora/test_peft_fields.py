"""Every field of PEFT's LoraConfig is honoured, changes nothing, or is refused by name."""

import dataclasses
import shutil
from pathlib import Path
from typing import Any

import pytest
import torch
from peft import LoraConfig, PeftModel
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

from tests.lora.test_peft_adapters import TEXT_LAYERS, adapt
from tests.support import families, pytorch
from tests.support.harness import edit_json, near, refused, rows_of, shardvox, train

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

HONOURED = {"r", "lora_alpha", "lora_dropout", "use_rslora", "rank_pattern", "alpha_pattern"}
HONOURED |= {"bias", "modules_to_save", "ensure_weight_tying", "target_modules"}
HONOURED |= {"exclude_modules", "layers_to_transform", "layers_pattern"}
NO_EFFECT = {
    "base_model_name_or_path": "some/model",
    "revision": "main",
    "task_type": "CAUSAL_LM",
    "auto_mapping": {"base_model_class": "Qwen2ForCausalLM"},
    "peft_version": "9.9.9",
    "inference_mode": True,
    "runtime_config": {"ephemeral_gpu_offload": True},
    "megatron_config": {"num_layers": 1},
    "megatron_core": "other.core",
    "loftq_config": {"loftq_bits": 4},
    "eva_config": {"rho": 2},
    "corda_config": {"corda_method": "kpm"},
    "astra_config": {"verbose": True},
    "lora_ga_config": {"direction": "ArB2r"},
    "qalora_group_size": 32,
}
REFUSED = {
    "peft_type": "ADALORA",
    "init_lora_weights": "mica",
    "fan_in_fan_out": True,
    "use_dora": True,
    "use_qalora": True,
    "lora_bias": True,
    "trainable_token_indices": [0],
    "alora_invocation_tokens": [0],
    "layer_replication": [[0, 1]],
    "target_parameters": ["up_proj.weight"],
    "velora_config": {"num_groups": 2},
    "monteclora_config": {"num_samples": 2},
    "use_bdlora": {"nblocks": 2},
    "arrow_config": {"top_k": 2},
    "kasa_config": {"beta": 1},
}


def decoder_of(toy: Path) -> torch.nn.Module:
    return AutoModelForCausalLM.from_pretrained(toy / "decoder", dtype=torch.float32)


def layers_in_peft(toy: Path, folder: Path) -> dict[str, tuple[int, float, float]]:
    """The rank, the scale and the dropout that PEFT gives each layer."""
    decoder = decoder_of(toy)
    PeftModel.from_pretrained(decoder, folder)
    return {
        name: (each.r["default"], each.scaling["default"], getattr(dropout, "p", 0))
        for name, each in decoder.named_modules()
        if hasattr(each, "lora_A")
        for dropout in each.lora_dropout.values()
    }


def test_every_field_is_accounted_for(toy: Path, tmp_path: Path) -> None:
    assert {field.name for field in dataclasses.fields(LoraConfig)} == {
        *HONOURED,
        *NO_EFFECT,
        *REFUSED,
    }
    folder = shutil.copytree(toy / "adapter", tmp_path / "peft")
    file = folder / "adapter_config.json"
    words = [f"lora.init_from={folder}", "train.max_steps=2"]
    plain = train(toy / "lora.toml", tmp_path / "plain", *words).losses
    edit_json(file, **NO_EFFECT, of_a_later_version=None, also_off=False)
    assert train(toy / "lora.toml", tmp_path / "run", *words).losses == plain

    accepted = file.read_text()
    others = {"of_a_later_version": 0.5, "alpha_pattern": {"(?<!k_)proj": 1}}
    for name, value in (REFUSED | others).items():
        file.write_text(accepted)
        edit_json(file, **{name: value})
        refused("prepare", toy / "lora.toml", words[0], saying=f"{name} = ")


LAYOUTS: dict[str, dict[str, Any]] = {
    "the first match wins": {
        "rank_pattern": {"q_proj": 5, "layers.0.self_attn.q_proj": 7, "v_proj": 2},
        "alpha_pattern": {"layers.1.self_attn.v_proj": 3, ".*_proj": 11},
    },
    "a dot is any character": {
        "rank_pattern": {"layers.0.self_attn.q_proj": 7, "q_proj": 5, "proj": 9},
        "alpha_pattern": {"layers...self_attn.q_proj": 32, r"^model\.layers\.[1-9].*": 5},
        "use_rslora": True,
        "lora_dropout": 0.25,
    },
    "some layers": {
        "layers_to_transform": [1],
        "layers_pattern": "layers",
        "exclude_modules": ".*v_proj",
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_ranks_and_scales_are_pefts_when_read_and_when_written(
    toy: Path, tmp_path: Path, layout: str
) -> None:
    theirs = tmp_path / "peft"
    adapt(decoder_of(toy), theirs, target_modules=["q_proj", "v_proj"], **LAYOUTS[layout])
    run = train(
        toy / "lora.toml", tmp_path / "run", f"lora.init_from={theirs}", "train.max_steps=0"
    )
    assert layers_in_peft(toy, run.final / "adapter") == layers_in_peft(toy, theirs)


def test_a_config_that_disagrees_with_its_tensors_is_followed_or_refused(
    toy: Path, tmp_path: Path
) -> None:
    theirs = tmp_path / "peft"
    adapt(decoder_of(toy), theirs, target_modules=["q_proj", "v_proj"])
    file, start = theirs / "adapter_config.json", f"lora.init_from={theirs}"
    edit_json(file, target_modules=["q_proj", "v_proj", "up_proj"], rank_pattern={"up_proj": 5})
    run = train(toy / "lora.toml", tmp_path / "run", start, "train.max_steps=0")
    assert layers_in_peft(toy, run.final / "adapter") == layers_in_peft(toy, theirs)

    agreed = file.read_text()
    narrower = {"target_modules": ".*q_proj", "exclude_modules": ["v_proj"]}
    for name, value in (narrower | {"layers_to_transform": 0}).items():
        file.write_text(agreed)
        edit_json(file, **{name: value})
        refused("prepare", toy / "lora.toml", start, saying=f"{name} keeps adapters off")


TRAINED: dict[str, dict[str, Any]] = {
    "head and norms": {"modules_to_save": ["lm_head", "input_layernorm"]},
    "tied tables": {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True},
    "equal tables": {"modules_to_save": ["lm_head", "embed_tokens"]},
    "all biases": {"bias": "all", "modules_to_save": ["linear_1"]},
}


@pytest.mark.parametrize("case", TRAINED)
def test_what_peft_goes_on_training_trains(speech_llms: dict, tmp_path: Path, case: str) -> None:
    folder, theirs = speech_llms["qwen3_asr"], tmp_path / "peft"
    first = families.Reference("qwen3_asr", folder / "model").model
    adapt(first, theirs, target_modules=TEXT_LAYERS, **TRAINED[case])
    if case == "equal tables":
        tensors = load_file(file := theirs / "adapter_model.safetensors")
        head, embedding = (
            next(name for name in tensors if part in name) for part in ("lm_head", "embed_tokens")
        )
        save_file({**tensors, head: tensors[embedding].clone()}, file)

    reference = families.Reference("qwen3_asr", folder / "model")
    peft = PeftModel.from_pretrained(reference.model, theirs, is_trainable=True)
    trainable = [weight for weight in peft.parameters() if weight.requires_grad]
    optimizer, losses = torch.optim.AdamW(trainable, lr=3e-3, eps=1e-5, weight_decay=0), []
    for _ in range(3):
        optimizer.zero_grad()
        (loss := reference.loss(rows_of(folder / "short.jsonl"))).backward()
        optimizer.step()
        losses.append(loss.item())
    words = [f"lora.init_from={theirs}", "model.freeze=*", "train.max_steps=3"]
    assert train(folder / "run.toml", tmp_path / "run", *words).losses == near(losses)


def test_modules_to_save_train_in_a_second_phase_unless_frozen_by_name(
    toy: Path, tmp_path: Path
) -> None:
    theirs, norm = tmp_path / "peft", "decoder.model.norm.weight"
    adapt(decoder_of(toy), theirs, target_modules=["q_proj"], modules_to_save=["norm", "o_proj"])
    words = ["train.max_steps=1", f"lora.init_from={theirs}"]
    first = train(toy / "lora.toml", tmp_path / "first", *words).final
    words = ["train.max_steps=1", "lora.init_from=[]", f"model.from={first}"]
    second = train(toy / "lora.toml", tmp_path / "second", *words).final
    freeze = "model.freeze=encoder,decoder,decoder.model.norm"
    frozen = train(toy / "lora.toml", tmp_path / "frozen", *words, freeze).final
    start = pytorch.read_model(first)[norm]
    assert not torch.equal(pytorch.read_model(second)[norm], start)
    assert torch.equal(pytorch.read_model(frozen)[norm], start)
    shardvox(
        "eval", second, toy / "held.jsonl", "model.quantize=int8", "decode.max_tokens_per_second=0"
    )
