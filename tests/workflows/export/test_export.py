"""The LoRA family and the round trip: train here, and get the same from transformers and PEFT."""

import json
import runpy
import shutil
from pathlib import Path
from typing import Any

import pytest
import soundfile
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file, save_file

from tests.support import pytorch
from tests.support.families import FAMILIES, Reference, our_name
from tests.support.harness import Run, near, refused, rows_of, shardvox, train, write_manifest

TARGETS = ["lora.rank=3", "lora.targets=q_proj,v_proj,down_proj,encoder.v_proj"]
VARIANTS = {
    "plain": [],
    "rslora with ranks per module": [
        "lora.rslora=true",
        "lora.modules=[{match='v_proj', rank=5, alpha=7}]",
    ],
    "lora+ with biases": ["lora.lr_ratio=4", "lora.bias=all"],
    "pissa with its biases": ["lora.init=pissa", "lora.bias=lora_only", "lora.rslora=true"],
    "lora_ga": ["lora.init=lora_ga"],
    "a trained decoder": ["model.freeze=encoder"],
}


def logits_of(model: Path, manifest: Path, scratch: Path) -> torch.Tensor:
    return pytorch.probe(model, manifest, scratch / "probe")["logits"].clone()


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("kind", FAMILIES)
def test_the_round_trip(speech_llms: dict, tmp_path: Path, kind: str, variant: str) -> None:
    folder = speech_llms[kind]
    manifest = folder / "short.jsonl"
    rows = rows_of(manifest)
    run = train(folder / "run.toml", tmp_path / "run", *TARGETS, *VARIANTS[variant])
    ours = logits_of(run.final, manifest, tmp_path)
    language = ["data.language=en"] if kind == "qwen3_asr" else []
    text = shardvox(
        "transcribe",
        run.final,
        rows[0]["source"],
        "decode.max_tokens_per_second=0",
        *language,
        "--json",
    ).stdout
    shardvox("export", run.final, tmp_path / "adapter")
    shardvox("export", run.checkpoint(4), tmp_path / "merged", "--merge")
    adapted = Reference(kind, folder / "model")
    assert pytorch.distance(ours, adapted.forward(rows)["logits"]) > 0.01
    PeftModel.from_pretrained(adapted.model, tmp_path / "adapter")
    for reference in (adapted, Reference(kind, tmp_path / "merged")):
        assert pytorch.distance(ours, reference.forward(rows)["logits"]) < 1e-4
        assert (
            reference.transcribe(rows[0], 8, "language English<asr_text>" if language else "")
            == json.loads(text)["text"]
        )
    for export in ("adapter", "merged"):
        assert pytorch.distance(logits_of(tmp_path / export, manifest, tmp_path), ours) < 1e-4
    again = train(
        folder / "run.toml",
        tmp_path / "again",
        f"lora.init_from={tmp_path / 'adapter'}",
        "train.max_steps=0",
    )
    assert pytorch.distance(logits_of(again.final, manifest, tmp_path), ours) < 1e-4


@pytest.mark.parametrize("variant", list(VARIANTS)[1:5])
def test_each_variant_keeps_the_first_loss_and_one_curve_through_stages_and_a_resume(
    speech_llms: dict, tmp_path: Path, variant: str
) -> None:
    config, settings = speech_llms["qwen3_asr"] / "run.toml", [*TARGETS, *VARIANTS[variant]]
    plain = train(config, tmp_path / "plain", *TARGETS).losses
    whole = train(config, tmp_path / "whole", *settings, "zero.stage=0").losses
    assert whole[:1] == near(plain[:1], 1e-5)
    assert whole != near(plain)
    train(
        config,
        tmp_path / "run",
        *settings,
        "zero.stage=3",
        "train.recompute=true",
        "train.max_steps=2",
        ranks=3,
    )
    resumed = train(config, tmp_path / "run", *settings, "zero.stage=1", ranks=2)
    assert resumed.losses == near(whole)
    assert "adapters' start" not in resumed.log


def test_pissa_rslora_and_lora_plus_train_as_in_peft(speech_llms: dict, tmp_path: Path) -> None:
    folder = speech_llms["qwen3_asr"]
    reference = Reference("qwen3_asr", folder / "model")
    config = LoraConfig(
        r=3,
        lora_alpha=6,
        target_modules=r".*language_model.*(q|down)_proj",
        init_lora_weights="pissa",
        use_rslora=True,
        rank_pattern={"down_proj": 2},
        alpha_pattern={"down_proj": 4},
    )
    weights = dict(get_peft_model(reference.model, config).named_parameters())
    groups = [
        {"params": [v for k, v in weights.items() if name in k], "lr": lr}
        for name, lr in (("lora_A", 3e-3), ("lora_B", 12e-3))
    ]
    optimizer, losses = torch.optim.AdamW(groups, eps=1e-5, weight_decay=0), []
    for _ in range(4):
        optimizer.zero_grad()
        (loss := reference.loss(rows_of(folder / "short.jsonl"))).backward()
        optimizer.step()
        losses.append(loss.item())
    settings = [
        "lora.rank=3",
        "lora.targets=q_proj,down_proj",
        "lora.init=pissa",
        "lora.rslora=true",
        "lora.lr_ratio=4",
    ]
    assert train(
        folder / "run.toml",
        tmp_path / "run",
        *settings,
        "lora.modules=[{match='down_proj', rank=2}]",
        "model.freeze=*",
        ranks=2,
    ).losses == near(losses)


def test_lora_ga_starts_from_the_gradients_singular_vectors(
    speech_llms: dict, tmp_path: Path
) -> None:
    folder = speech_llms["qwen3_asr"]
    reference = Reference("qwen3_asr", folder / "model")
    reference.loss(rows_of(folder / "short.jsonl")).backward()
    run = train(
        folder / "run.toml",
        tmp_path / "run",
        *TARGETS,
        "lora.init=lora_ga",
        "train.max_steps=0",
        "zero.stage=3",
        ranks=2,
    )
    ours = pytorch.read_checkpoint(run.checkpoint(0), "weight")
    layers = {
        our_name(name): layer
        for name, layer in reference.model.named_modules()
        if f"{our_name(name)}.lora_A.weight" in ours
    }
    assert len(layers) == 8
    for name, layer in layers.items():
        left, _, right = torch.linalg.svd(layer.weight.grad)
        size = layer.out_features**0.25 / 4
        assert (ours[f"{name}.lora_A.weight"] * right[:3]).sum(1).abs().tolist() == near(
            [size] * 3, 0.01
        )
        assert (ours[f"{name}.lora_B.weight"] * left[:, 3:6]).sum(0).abs().tolist() == near(
            [size] * 3, 0.01
        )


def loader(folder: Path) -> Any:
    return runpy.run_path(str(folder / "load.py"))["SpeechLlm"](folder)


@pytest.mark.parametrize("flags", [[], ["--merge"]], ids=["adapters", "merged"])
def test_a_composed_export_runs_from_its_own_loader(
    toy: Path, tuned: Run, tmp_path: Path, flags: list[str]
) -> None:
    shardvox("export", tuned.final, tmp_path / "first", *flags)
    out = (tmp_path / "first").rename(tmp_path / "moved")
    model, paths = loader(out), [row["source"] for row in rows_of(toy / "held.jsonl")]
    for beams in (1, 4):
        expected = [
            model.transcribe(path, int(4 * soundfile.info(path).duration) + 8, beams)
            for path in paths
        ]
        settings = [
            "decode.max_tokens_per_second=4",
            "decode.max_repeats=0",
            f"decode.beams={beams}",
        ]
        for ours in (tuned.final, out):
            assert shardvox("transcribe", ours, *paths, *settings).stdout.splitlines() == expected


def test_only_changed_weights_widen_unless_they_are_rounded(
    toy: Path, tuned: Run, tmp_path: Path
) -> None:
    base = load_file(toy / "decoder/model.safetensors")
    for flags, wide in (([], 21), (["--round"], 0)):
        shardvox("export", tuned.final, tmp_path / f"{wide}", "--merge", *flags)
        weights = load_file(tmp_path / f"{wide}/decoder/model.safetensors")
        assert set(weights) == set(base)
        assert sum(tensor.dtype != torch.bfloat16 for tensor in weights.values()) == wide


@pytest.mark.parametrize(
    ("settings", "template"),
    [
        (
            [
                "model.prompt=slam",
                "model.projector.partial=drop",
                "model.projector.states=all",
                "model.encoder_window=30s",
            ],
            "{audio}<|endoftext|>USER: Transcribe speech to text. \n ASSISTANT:",
        ),
        (
            ["model.prompt=funasr", "model.projector.partial=drop"],
            "<|endoftext|>USER: \nINSTRUCTION: Transcribe speech to text.\nINPUT: {audio}",
        ),
        (["model.prompt={audio}:", "model.projector.kind=linear", "model.init=[]"], "{audio}:"),
    ],
    ids=["slam", "funasr", "linear"],
)
def test_other_projectors_and_prompts_give_transformers_logits(
    own_toy: Path, tmp_path: Path, settings: list[str], template: str
) -> None:
    tokenizer = json.loads((own_toy / "decoder/tokenizer.json").read_text())
    bos = "<|endoftext|>"
    tokenizer["post_processor"] = {
        "type": "TemplateProcessing",
        "pair": [],
        "special_tokens": {bos: {"id": bos, "ids": [0], "tokens": [bos]}},
        "single": [
            {"SpecialToken": {"id": bos, "type_id": 0}},
            {"Sequence": {"id": "A", "type_id": 0}},
        ],
    }
    (own_toy / "decoder/tokenizer.json").write_text(json.dumps(tokenizer))
    run = train(own_toy / "lora.toml", tmp_path / "run", *settings, "train.max_steps=1")
    shardvox("export", run.final, tmp_path / "out")
    model, logits = loader(tmp_path / "out"), []
    texts = [
        model.tokenizer.decode(model.recipe[f"ids_{side}_audio"]) for side in ("before", "after")
    ]
    assert "{audio}".join(texts) == template
    for row in rows_of(own_toy / "held.jsonl"):
        answer = model.tokenizer(
            row["target"], add_special_tokens=False, return_tensors="pt"
        ).input_ids
        embedded = torch.cat(
            [model.prompt(row["source"]), model.decoder.get_input_embeddings()(answer)], 1
        )
        logits.append(model.decoder(inputs_embeds=embedded).logits[0, -answer.size(1) - 1 :])
    assert (
        pytorch.distance(logits_of(run.final, own_toy / "held.jsonl", tmp_path), torch.cat(logits))
        < 1e-4
    )


def test_a_chat_preset_brings_its_stop_token(toy: Path, speech_llms: dict, tmp_path: Path) -> None:
    decoder = shutil.copytree(toy / "decoder", tmp_path / "decoder")
    shutil.copy(speech_llms["qwen3_asr"] / "model/tokenizer.json", decoder)
    words = [f"model.decoder={decoder}", "train.max_steps=0"]
    run = train(toy / "lora.toml", tmp_path / "run", *words, "model.prompt=chatml")
    assert (
        json.loads((run.final / "model.json").read_text())["settings"]["model.stop_token"]
        == "<|im_end|>"
    )
    refused("train", toy / "lora.toml", *words, "model.prompt=llama3", saying="<|eot_id|>")


def test_a_pytorch_bin_base_is_read_like_safetensors(
    own_toy: Path, toy: Path, tmp_path: Path
) -> None:
    path = own_toy / "decoder/model.safetensors"
    torch.save(load_file(path), path.with_name("pytorch_model.bin"))
    path.unlink()
    assert (
        train(own_toy / "lora.toml", tmp_path / "a").losses
        == train(toy / "lora.toml", tmp_path / "b").losses
    )


@pytest.mark.parametrize("prefix", ["encoder.", ""])
def test_the_loader_takes_each_layout_of_whisper(
    own_toy: Path, tmp_path: Path, prefix: str
) -> None:
    path, start = own_toy / "encoder/model.safetensors", "model.encoder."
    save_file(
        {k.replace(start, prefix): v.clone() for k, v in load_file(path).items() if start in k},
        tmp_path / "encoder",
    )
    (tmp_path / "encoder").replace(path)
    run = train(own_toy / "lora.toml", tmp_path / "run", "lora.targets=encoder.v_proj")
    shardvox("export", run.final, tmp_path / "out")
    rows = rows_of(own_toy / "held.jsonl")[:1]
    ours = pytorch.probe(run.final, write_manifest(tmp_path / "m", rows), tmp_path / "probe")[
        "encoded"
    ]
    assert (
        pytorch.distance(
            ours, loader(tmp_path / "out").encode(soundfile.read(rows[0]["source"])[0])
        )
        < 1e-4
    )
