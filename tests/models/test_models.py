"""Model families, MODEL folders and decoding, against transformers, PEFT and jiwer."""

import json
from pathlib import Path
from typing import Any

import jiwer
import numpy as np
import pytest
import soundfile
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from tests.support import pytorch
from tests.support.harness import (
    LAST_STEP,
    Run,
    edit_json,
    near,
    rows_of,
    shardvox,
    train,
    write_manifest,
)
from tools.harness.make_workload import write_encoder

LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
FAMILIES = {
    "llama3": ("llama", {"rope_parameters": {**LLAMA3, "rope_theta": 500.0}}),
    "llama_biased": ("llama", {"attention_bias": True, "mlp_bias": True}),
    "qwen2": ("qwen2", {"tie_word_embeddings": True}),
    "qwen3": ("qwen3", {"head_dim": 16}),
}


def write_decoder(folder: Path, kind: str, changes: dict[str, Any]) -> None:
    """In shards, with weights large enough to show a bug."""
    torch.manual_seed(0)
    config = AutoConfig.for_model(
        kind,
        vocab_size=1031,
        hidden_size=72,
        intermediate_size=50,
        num_hidden_layers=2,
        num_attention_heads=6,
        num_key_value_heads=3,
        eos_token_id=[0, 5],
        **changes,
    )
    model = AutoModelForCausalLM.from_config(config)
    for weight in model.parameters():
        weight.data += torch.randn_like(weight) * (0.2 if weight.dim() == 1 else 0.12)
    (folder / "model.safetensors").unlink()
    model.half().save_pretrained(folder, max_shard_size="100KB")
    assert (folder / "model.safetensors.index.json").exists()


@pytest.mark.parametrize("family", FAMILIES)
def test_each_decoder_family_trains_as_in_transformers(
    own_toy: Path, tmp_path: Path, family: str
) -> None:
    write_decoder(own_toy / "decoder", *FAMILIES[family])
    model, config = pytorch.peer_model(own_toy / "full.toml")
    config["train"]["max_steps"] = 3
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2, eps=1e-5, weight_decay=0)
    losses = pytorch.train_in_pytorch(model, own_toy, config, optimizer)[0]
    settings = ["train.max_steps=3", "optim.eps=1e-5", "zero.stage=3"]
    assert train(own_toy / "full.toml", tmp_path / "five", *settings, ranks=2).losses == near(
        losses
    )

    # The same model, as transformers 4 described it.
    rope = json.loads((own_toy / "decoder/config.json").read_text())["rope_parameters"]
    theta = rope.pop("rope_theta")
    edit_json(
        own_toy / "decoder/config.json",
        rope_parameters=None,
        rope_theta=theta,
        rope_scaling=rope if family == "llama3" else None,
    )
    assert train(own_toy / "full.toml", tmp_path / "four", *settings).losses == near(losses)


@pytest.mark.parametrize(("bins", "window"), [(80, "30s"), (128, "30s"), (128, "exact")])
def test_a_batch_gives_what_transformers_gives_each_clip_alone(
    own_toy: Path, tmp_path: Path, bins: int, window: str
) -> None:
    write_encoder(own_toy / "encoder", bins, 48, 2, 2)
    rng = np.random.default_rng(0)
    rows = []
    for index, (seconds, rate, channels) in enumerate(
        [(0.031, 16000, 1), (1.2345, 8000, 1), (2.5, 44100, 2), (29.99, 16000, 1), (30, 16000, 1)]
    ):
        path = tmp_path / f"{index}.flac"
        soundfile.write(path, rng.normal(0, 0.1, (int(seconds * rate), channels)), rate)
        rows.append({"source": str(path), "target": "some words"})
    run = train(
        own_toy / "lora.toml",
        tmp_path / "run",
        "train.max_steps=0",
        f"model.encoder_window={window}",
    )
    pytorch.assert_same_forward(
        run.final, write_manifest(tmp_path / "clips.jsonl", rows), rows, tmp_path
    )


def test_peft_loads_both_adapters_and_gives_our_logits(
    toy: Path, tuned: Run, tmp_path: Path
) -> None:
    assert all(tensor.abs().max() > 0 for tensor in pytorch.read_model(tuned.final).values())
    pytorch.assert_same_forward(
        tuned.final, toy / "few.jsonl", rows_of(toy / "few.jsonl"), tmp_path
    )


def test_transcripts_are_transformers_and_error_rates_jiwers(
    toy: Path, tuned: Run, tmp_path: Path
) -> None:
    rows = rows_of(toy / "held.jsonl") + rows_of(toy / "few.jsonl")[:2]
    reference = pytorch.Transformers(tuned.final)
    expected = [
        reference.transcribe(row["source"], int(soundfile.info(row["source"]).duration * 4) + 8)
        for row in rows
    ]
    limit = "decode.max_tokens_per_second=4"
    for batch in (1, 16):
        result = shardvox(
            "transcribe",
            tuned.final,
            *(row["source"] for row in rows),
            limit,
            "decode.max_repeats=0",
            f"decode.batch_size={batch}",
        )
        assert result.stdout.splitlines() == expected

    manifest = write_manifest(tmp_path / "test.jsonl", rows)
    said = [row["target"] for row in rows]
    for model, ranks in ((tuned.final, 1), (tuned.checkpoint(60), 3)):
        scores = json.loads(
            shardvox(
                "eval", model, manifest, "--json", limit, "decode.max_repeats=0", ranks=ranks
            ).stdout
        )
        assert scores["utterances"] == 7
        assert 0 < scores["wer"] == pytest.approx(jiwer.wer(said, expected))
        assert scores["cer"] == pytest.approx(jiwer.cer(said, expected))


def test_a_model_that_never_stops_is_cut_and_reported(toy: Path, tmp_path: Path) -> None:
    run = train(toy / "lora.toml", tmp_path / "run", "train.max_steps=0")
    result = shardvox(
        "transcribe", run.final, toy / "audio/00000.wav", "decode.max_tokens_per_second=0"
    )
    assert result.stdout.strip() == pytorch.Transformers(run.final).transcribe(
        str(toy / "audio/00000.wav"), 8
    )
    assert "1 of 1 transcript did not end" in result.stderr


def test_a_second_phase_starts_where_the_first_ended(toy: Path, tmp_path: Path) -> None:
    data = [
        f"data.train={toy / 'held.jsonl'}",
        f"data.valid={toy / 'held.jsonl'}",
        "data.allow_overlap=true",
    ]
    first = train(
        toy / "full.toml",
        tmp_path / "first",
        *data,
        "model.prompt=Say {audio}:",
        "model.freeze=encoder,decoder",
        LAST_STEP,
    )
    assert set(pytorch.read_model(first.final)) == {
        f"projector.linear{i}.{k}" for i in (1, 2) for k in ("weight", "bias")
    }

    config = tmp_path / "second.toml"
    config.write_text(
        'model.from = "first/final"\nmodel.freeze = ["*"]\nlora.rank = 2\ndata.batch_size = 5\n'
    )
    second = train(
        config,
        tmp_path / "second",
        *data,
        "train.epochs=3",
        "zero.stage=3",
        "train.precision=fp32",
        ranks=2,
    )
    assert second.losses[:1] == near([first.validations[-1]["valid_loss"]])
    assert second.losses[-1] < second.losses[0]
    weights = pytorch.read_model(second.final)
    for name, weight in pytorch.read_model(first.final).items():
        assert torch.equal(weights[name], weight)  # frozen, and not in the base, so stored

    third = train(config, tmp_path / "third", *data, f"model.from={second.checkpoint(3)}")
    assert third.losses == near([second.validations[-1]["valid_loss"]])


def test_the_resolved_config_runs_again_from_anywhere(toy: Path, tmp_path: Path) -> None:
    first = train(
        Path("lora.toml"),
        tmp_path / "a b; $(c)",
        "data.valid=held.jsonl",
        "optim.groups=[{match='*.lora_B', lr=0.02}]",
        cwd=toy,
    )
    assert "decoder adapters           52992             0" in first.log
    assert "projector                  27616             0" in first.log
    assert train(first.folder / "config.toml", tmp_path / "again", cwd="/").losses == first.losses
