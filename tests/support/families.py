"""Small speech LLMs of transformers' own classes, and what it computes with them."""

import json
import re
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import torch
import transformers
from safetensors.torch import load_file
from torch import Tensor

from tests.support.harness import write_manifest
from tools.harness.qwen3_asr import SENTENCES, make_tokenizer

FAMILIES = {"qwen3_asr": "Qwen3ASR", "fun_asr_nano": "FunAsrNano"}
TEXT = {
    "vocab_size": 401,
    "hidden_size": 48,
    "intermediate_size": 50,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "tie_word_embeddings": True,
}
TOWERS = {
    "qwen3_asr": {
        "audio_config": {
            "encoder_layers": 2,
            "encoder_attention_heads": 2,
            "encoder_ffn_dim": 40,
            "d_model": 24,
            "output_dim": 48,
            "downsample_hidden_size": 5,
        }
    },
    "fun_asr_nano": {
        "audio_config": {
            "hidden_size": 24,
            "num_attention_heads": 2,
            "intermediate_size": 40,
            "num_hidden_layers": 4,
            "num_timestamp_prediction_layers": 1,
            "fsmn_kernel_size": 6,
        },
        "adaptor_config": {"hidden_size": 48, "intermediate_size": 12, "projector_hidden_size": 20},
    },
}
OUR_NAMES = {
    "model.audio_tower": "encoder",
    "model.multi_modal_projector": "projector",
    "model.language_model": "decoder.model",
    "lm_head": "decoder.lm_head",
}
NANO_CONTEXT = (
    "请结合上下文信息，更加准确地完成语音转写任务。如果没有相关信息，我们会留空。\n\n\n"
    "**上下文信息：**\n\n\n"
)
FUNASR_CONFIG = """\
model: FunASRNano
audio_encoder_conf: {output_size: 24, attention_heads: 2, linear_units: 40, num_blocks: 3,
  tp_blocks: 1, kernel_size: 6, sanm_shfit: 0}
llm_conf:
  init_param_path: Qwen3-0.6B
audio_adaptor: Transformer
audio_adaptor_conf: {downsample_rate: 1, use_low_frame_rate: true, ffn_dim: 20, llm_dim: 48}
frontend_conf: {fs: 16000, window: hamming, n_mels: 80, lfr_m: 7, lfr_n: 6, cmvn_file: null}
"""


def randomise(model: torch.nn.Module) -> None:
    """With weights large enough to show a bug."""
    for weight in model.parameters():
        noise = torch.randn_like(weight)
        weight.data = (
            weight + 0.1 * noise if weight.dim() == 1 else noise * weight[0].numel() ** -0.5
        )


def write_family(kind: str, folder: Path) -> Path:
    """As `model/`, with clips, `clips.jsonl` and `run.toml`."""
    torch.manual_seed(0)
    name = FAMILIES[kind]
    processor = getattr(transformers, f"{name}Processor")(
        getattr(transformers, f"{name}FeatureExtractor")(), make_tokenizer()
    )
    config = getattr(transformers, f"{name}Config")(
        text_config=dict(TEXT), audio_token_id=processor.audio_token_id, **TOWERS[kind]
    )
    model = getattr(transformers, f"{name}ForConditionalGeneration")(config)
    processor.save_pretrained(folder / "model")
    return save_with_clips(model, folder)


def save_with_clips(model: Any, folder: Path) -> Path:
    randomise(model)
    model.save_pretrained(folder / "model")
    rng, rows = np.random.default_rng(0), []
    for seconds, text in zip((0.3, 1.0, 2.537, 9.01, 30), SENTENCES):
        count = int(16000 * seconds)
        soundfile.write(
            path := folder / f"{seconds}.wav",
            rng.normal(0, 0.1, count) * np.sin(np.arange(count) / 999),
            16000,
        )
        rows.append({"source": str(path), "target": text})
    write_manifest(folder / "clips.jsonl", rows)
    write_manifest(folder / "short.jsonl", rows[:3])
    (folder / "run.toml").write_text(
        'model.pretrained = "model"\n'
        'data = { train = "short.jsonl", batch_size = 5, shuffle = false }\n'
        "optim = { lr = 3e-3, eps = 1e-5 }\ntrain = { max_steps = 4, clip_norm = 0 }\n"
    )
    return folder


def our_name(name: str) -> str:
    return re.sub("|".join(OUR_NAMES), lambda found: OUR_NAMES[found[0]], name)


class Reference:
    def __init__(self, kind: str, folder: Path) -> None:
        self.qwen = kind == "qwen3_asr"
        self.model = getattr(
            transformers, f"{FAMILIES[kind]}ForConditionalGeneration"
        ).from_pretrained(folder, dtype=torch.float32)
        self.processor = transformers.AutoProcessor.from_pretrained(folder)
        self.stop = self.processor.tokenizer.convert_tokens_to_ids("<|im_end|>")

    def inputs(self, row: dict[str, Any], lead: str = "") -> dict[str, Tensor]:
        """With the prompt that the model's makers use."""
        if self.qwen:
            system, user = row.get("prompt", ""), "<|audio_start|><|audio_pad|><|audio_end|>"
        else:
            context = f"{NANO_CONTEXT}{row['prompt']}\n" if "prompt" in row else ""
            system, user = (
                "You are a helpful assistant.",
                f"{context}{row.get('instruction', '语音转写：')}<|object_ref_start|>",
            )
        turns = {
            "system": f"{system}<|im_end|>\n",
            "user": f"{user}<|im_end|>\n",
            "assistant": lead,
        }
        text = "".join(f"<|im_start|>{role}\n{content}" for role, content in turns.items())
        return dict(
            self.processor(text=[text], audio=[soundfile.read(row["source"], dtype="float32")[0]])
        )

    def forward(self, rows: list[dict[str, Any]], language: str = "None") -> dict[str, Tensor]:
        """What the probe gives, and the targets."""
        found: dict[str, list[Tensor]] = {"features": [], "ids": [], "logits": [], "targets": []}
        for row in rows:
            inputs = self.inputs(row)
            lead = f"language {language}<asr_text>" if self.qwen else ""
            answer = self.processor.tokenizer(
                f"{lead}{row['target']}<|im_end|>", return_tensors="pt"
            ).input_ids
            ids = torch.cat([inputs.pop("input_ids"), answer], 1)
            logits = self.model(**{**inputs, "input_ids": ids, "attention_mask": None}).logits
            found["features"].append(
                inputs["input_features"][0].T if self.qwen else inputs["input_features"][0]
            )
            found["ids"].append(ids[0].where(ids[0] != self.processor.audio_token_id, -1))
            found["logits"].append(logits[0, -answer.size(1) - 1 : -1])
            found["targets"].append(answer[0])
        return {name: torch.cat(parts) for name, parts in found.items()}

    def loss(self, rows: list[dict[str, Any]]) -> Tensor:
        found = self.forward(rows)
        return torch.nn.functional.cross_entropy(found["logits"], found["targets"])

    @torch.no_grad()
    def transcribe(self, row: dict[str, Any], most: int, lead: str = "", **options: Any) -> str:
        inputs = self.inputs(row, lead)
        stops = [self.stop, self.processor.tokenizer.eos_token_id]
        ids = self.model.generate(
            **inputs,
            max_new_tokens=most,
            do_sample=False,
            eos_token_id=stops,
            pad_token_id=self.stop,
            **options,
        )
        text = self.processor.tokenizer.decode(
            ids[0, inputs["input_ids"].size(1) :], skip_special_tokens=True
        )
        return " ".join(text.split("<asr_text>", 1)[-1].split())


def as_funasr(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """The small Fun-ASR-Nano's tensors under FunASR's names."""
    renames = {
        "model.audio_tower.layers.2.final_layernorm": "audio_encoder.after_norm",
        "model.audio_tower.layers.3.final_layernorm": "audio_encoder.tp_norm",
        **{
            f"model.audio_tower.layers.{i}": f"audio_encoder.{place}"
            for i, place in enumerate(["encoders0.0", "encoders.0", "encoders.1", "tp_encoders.0"])
        },
        "model.multi_modal_projector.layers": "audio_adaptor.blocks",
        "model.multi_modal_projector.linear_": "audio_adaptor.linear",
        "o_proj": "linear_out",
        "q_proj": "linear_q",
        "k_proj": "linear_k",
        "v_proj": "linear_v",
        "fsmn.conv": "fsmn_block",
        "mlp.fc": "feed_forward.w_",
        "input_layernorm": "norm1",
        "post_attention_layernorm": "norm2",
    }
    out = {"llm.lm_head.weight": weights["model.language_model.embed_tokens.weight"]}
    for name, tensor in weights.items():
        for ours, theirs in renames.items() if "language_model" not in name else []:
            name = name.replace(ours, theirs)
        out[name.replace("model.language_model", "llm.model")] = tensor
    for name in [name for name in out if name.startswith("audio_encoder") and "linear_q." in name]:
        out[name.replace("linear_q", "linear_q_k_v")] = torch.cat(
            [out.pop(name.replace("linear_q", f"linear_{k}")) for k in "qkv"]
        )
    return out


def write_funasr_layout(folder: Path, own: Path) -> dict[str, Tensor]:
    (text := own / "Qwen3-0.6B").mkdir(parents=True)
    weights = {
        **as_funasr(load_file(folder / "model/model.safetensors")),
        "ctc.ctc_lo.weight": torch.ones(2, 3).bfloat16(),
    }
    torch.save({"state_dict": weights}, own / "model.pt")
    (own / "config.yaml").write_text(FUNASR_CONFIG)
    (text / "config.json").write_text(
        json.dumps(json.loads((folder / "model/config.json").read_text())["text_config"])
    )
    shutil.copy(folder / "model/tokenizer.json", text)
    return weights
