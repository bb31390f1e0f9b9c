"""The encoders on the waveform and the projectors with transformer blocks, against PyTorch."""

import json
import re
import runpy
import tomllib
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from tests.support import pytorch
from tests.support.composed import Composed
from tests.support.harness import edit_json, first_is_quick, near, refused, rows_of, shardvox, train
from tests.support.parity import assert_same_outputs, assert_same_training

PAIRS = [
    ("wav2vec2", "stack"),
    ("hubert", "transformer"),
    ("wavlm", "osum"),
    ("wavlm_large", "voxtral"),
    ("whisper", "osum"),
    ("whisper", "transformer"),
]
PROJECTOR_NAMES = {
    r"blocks|speech_transformer\.encoders": "layers",
    r"linear_([qkv])\.": r"\1_proj.",
    "linear_out": "o_proj",
    r"feed_forward\.w_": "mlp.fc",
    "norm1": "input_layernorm",
    "norm2": "post_attention_layernorm",
    **{rf"down_sample_2\.conv\.{3 * i + 1}": f"conv.{i}" for i in range(3)},
    r"speech_transformer\.embed\.out\.0": "input",
    r"speech_transformer\.embed\.out\.1": "input_norm",
    r"speech_transformer\.after_norm": "output_norm",
    "speech_llama_proj": "output",
    "speech_token_emded": "marks",
}


def own_name(name: str, kind: str) -> str:
    if not name.startswith("projector"):
        return name
    for theirs, ours in PROJECTOR_NAMES.items():
        name = re.sub(theirs, ours, name)
    return re.sub(r"linear(\d)", r"linear_\1", name) if kind == "transformer" else name


@pytest.fixture
def clips(speech_llms: dict) -> Path:
    return speech_llms["qwen3_asr"] / "short.jsonl"


@pytest.mark.parametrize(("encoder", "projector"), first_is_quick(PAIRS))
def test_outputs_losses_and_gradients(
    encoders: dict, toy: Path, clips: Path, tmp_path: Path, encoder: str, projector: str
) -> None:
    reference, rows = Composed(encoders[encoder], projector, toy, tmp_path), rows_of(clips)
    start = train(reference.config, tmp_path / "start", f"data.train={clips}", "train.max_steps=0")
    assert_same_outputs(start.final, reference, rows, tmp_path)
    assert_same_training(
        reference.config, reference, reference, rows, tmp_path, lambda k: own_name(k, projector)
    )


@pytest.mark.parametrize(("encoder", "projector"), first_is_quick(PAIRS[:4]))
def test_adapters_train_and_the_exports_give_our_logits_in_transformers(
    encoders: dict, toy: Path, clips: Path, tmp_path: Path, encoder: str, projector: str
) -> None:
    reference, row = Composed(encoders[encoder], projector, toy, tmp_path), rows_of(clips)[0]
    settings = [f"data.train={clips}", "model.freeze=encoder,decoder", "optim.lr=1e-2"]
    settings += ["lora.targets=q_proj,encoder.all-linear", "lora.dropout=0.1"]
    run = train(reference.config, tmp_path / "run", *settings, "augment.time_masks=1")
    factors = load_file(run.final / "encoder_adapter/adapter_model.safetensors")
    assert all(factor.any() for factor in factors.values())
    ours = pytorch.probe(run.final, clips, tmp_path / "probe")["logits"][0]
    text = shardvox("transcribe", run.final, row["source"], "decode.max_tokens_per_second=0").stdout
    for options in ([], ["--merge"]):
        shardvox("export", run.final, out := tmp_path / f"export{len(options)}", *options)
        loaded = runpy.run_path(str(out / "load.py"))["SpeechLlm"](out)
        with torch.no_grad():
            logits = loaded.decoder(inputs_embeds=loaded.prompt(row["source"])).logits
        assert pytorch.distance(ours, logits[0, -1]) < 1e-4
        assert loaded.transcribe(row["source"], 8) == text.strip()


@pytest.mark.parametrize("encoder", first_is_quick(["wav2vec2", "wavlm_large"]))
def test_recomputation_and_16_bits_keep_the_curve(
    encoders: dict, toy: Path, clips: Path, tmp_path: Path, encoder: str
) -> None:
    config = Composed(encoders[encoder], "osum", toy, tmp_path).config
    plain = train(config, tmp_path / "plain", f"data.train={clips}").losses
    lean = [f"data.train={clips}", "zero.unit_major=true", "data.micro_batch_seconds=1"]
    assert train(config, tmp_path / "lean", *lean).losses == near(plain)
    assert train(config, tmp_path / "half", *lean, "train.precision=bf16").losses == near(
        plain, 0.1
    )


WHISPER_NAMES = {
    "FunASR": {
        r"^layers\.": "blocks.",
        "self_attn_layer_norm": "attn_ln",
        "final_layer_norm": "mlp_ln",
        "^layer_norm": "ln_post",
        **{f"self_attn.{p[0]}_proj": f"attn.{p}" for p in ("query", "key", "value")},
        "self_attn.out_proj": "attn.out",
        "fc1": "mlp.0",
        "fc2": "mlp.2",
        "embed_positions.weight": "positional_embedding",
        "^": "audio_encoder.",
    },
    "WeNet": {
        r"^layers\.": "encoders.",
        "self_attn_layer_norm": "norm1",
        "final_layer_norm": "norm2",
        "^layer_norm": "after_norm",
        r"(\w+)_proj": r"linear_\1",
        "fc": "feed_forward.w_",
        "conv1": "embed.conv.0",
        "conv2": "embed.conv.2",
        "embed_positions.weight": "embed.pos_enc.pe",
        "^": "encoder.",
    },
}


@pytest.mark.parametrize(
    ("trainer", "projector", "llm"),
    [("FunASR", "transformer", "llm."), ("WeNet", "osum", "llama_model.base_model.model.")],
)
def test_a_whole_checkpoint_loads_under_its_trainers_names(
    toy: Path, clips: Path, tmp_path: Path, trainer: str, projector: str, llm: str
) -> None:
    reference = Composed(toy / "encoder", projector, toy, tmp_path)
    for weight in reference.parameters():
        weight.data *= 1.1 if weight.requires_grad else 1
    weights = {**torch.load(tmp_path / "model.pt"), **reference.decoder.state_dict(prefix=llm)}
    weights |= reference.projector.state_dict(prefix=reference.projector.stored_as)
    for name, weight in reference.encoder.state_dict().items():
        for ours, theirs in WHISPER_NAMES[trainer].items():
            name = re.sub(ours, theirs, name)
        weights[name] = weight
    torch.save(weights, tmp_path / "model.pt")
    run = train(reference.config, tmp_path / "run", f"data.train={clips}", "train.max_steps=0")
    assert_same_outputs(run.final, reference, rows_of(clips), tmp_path)


def test_init_composes_a_waveform_encoder(encoders: dict, toy: Path, tmp_path: Path) -> None:
    words = [encoders["hubert"], toy / "few.jsonl", f"model.decoder={toy / 'decoder'}"]
    config = shardvox("init", *words, "data.valid_fraction=0").stdout
    model = tomllib.loads(config)["model"]
    assert model["projector"] == {"stack": 8}
    assert "encoder_window" not in model
    (tmp_path / "run.toml").write_text(config)
    assert train(tmp_path / "run.toml", tmp_path / "run", "train.max_steps=1").steps


def test_what_does_not_suit_these_parts_is_refused(
    encoders: dict, toy: Path, clips: Path, tmp_path: Path
) -> None:
    config = Composed(encoders["hubert"], "transformer", toy, tmp_path).config
    words = ["train", config, f"data.train={clips}", f"output_dir={tmp_path / 'run'}"]
    refused(*words, "augment.frequency_masks=1", saying="takes the waveform")
    refused(*words, "model.projector.heads=7", saying="does not divide")
    refused(*words, "model.projector.kind=osum", saying="leave out model.projector.stack")
    refused(*words, "model.projector.kind=stack", "model.projector.layers=1", saying="transformer")
    (odd := tmp_path / "odd").mkdir()
    (odd / "config.json").write_text((encoders["hubert"] / "config.json").read_text())
    edit_json(odd / "config.json", conv_pos_batch_norm=True)
    refused(*words, f"model.encoder={odd}", saying="conv_pos_batch_norm")
    (odd / "config.json").write_text(json.dumps({"model_type": "data2vec-audio"}))
    refused(*words, f"model.encoder={odd}", saying="HuBERT or WavLM")
