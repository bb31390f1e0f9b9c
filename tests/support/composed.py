"""Composed models from transformers' encoders, and projectors under their own trainers' names."""

import math
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

import soundfile
import torch
import torch.nn.functional as F
import transformers
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer
from torch import Tensor, nn

from tests.support.families import randomise

WIDTH, DECODER_WIDTH, HIDDEN, STACK = 48, 72, 20, 3  # the first two are `toy`'s
PROMPT = "USER: {audio} ASSISTANT:"
SIZES = {
    "hidden_size": WIDTH,
    "num_hidden_layers": 2,
    "num_attention_heads": 3,
    "intermediate_size": 50,
    "conv_dim": (9, 11, 13, 17),
    "conv_kernel": (10, 8, 5, 4),
    "conv_stride": (5, 4, 4, 4),
    "num_feat_extract_layers": 4,
    "num_conv_pos_embeddings": 16,
    "num_conv_pos_embedding_groups": 4,
}
LARGE = {"do_stable_layer_norm": True, "feat_extract_norm": "layer", "conv_bias": True}
# Few buckets, so that a short clip reaches the last.
BUCKETS = {"num_buckets": 24, "max_bucket_distance": 40}
ENCODERS = {
    "wav2vec2": ("Wav2Vec2", "ForCTC", {}),
    "hubert": ("Hubert", "Model", {**LARGE, "feat_proj_layer_norm": False}),
    "wavlm": ("WavLM", "Model", {**BUCKETS, "num_conv_pos_embeddings": 7}),
    "wavlm_large": ("WavLM", "ForCTC", {**LARGE, **BUCKETS}),
}


def write_encoder(kind: str, folder: Path) -> Path:
    torch.manual_seed(0)
    family, head, changes = ENCODERS[kind]
    config = getattr(transformers, f"{family}Config")(**{**SIZES, **changes})
    randomise(model := getattr(transformers, family + head)(config))
    model.save_pretrained(folder)
    transformers.Wav2Vec2FeatureExtractor(do_normalize=kind != "wavlm").save_pretrained(folder)
    if kind == "wav2vec2":  # as the released files have weight norm
        weights = load_file(folder / "model.safetensors")
        for new, old in (("original0", "weight_g"), ("original1", "weight_v")):
            weights = {
                k.replace(f"parametrizations.weight.{new}", old): v for k, v in weights.items()
            }
        save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return folder


def stacked(states: Tensor) -> Tensor:
    return F.pad(states, (0, 0, 0, -len(states) % STACK)).reshape(-1, STACK * states.size(1))


class Block(nn.Module):
    def __init__(self, width: int, hidden: int, heads: int, eps: float) -> None:
        super().__init__()
        self.heads = heads
        parts = ("q", "k", "v", "out")
        self.self_attn = nn.ModuleDict({f"linear_{p}": nn.Linear(width, width) for p in parts})
        self.feed_forward = nn.ModuleDict(
            {"w_1": nn.Linear(width, hidden), "w_2": nn.Linear(hidden, width)}
        )
        self.norm1, self.norm2 = nn.LayerNorm(width, eps), nn.LayerNorm(width, eps)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = (
            self.self_attn[f"linear_{p}"](self.norm1(x))
            .view(len(x), self.heads, -1)
            .transpose(0, 1)
            for p in "qkv"
        )
        attended = F.scaled_dot_product_attention(q, k, v).transpose(0, 1).flatten(1)
        x = x + self.self_attn.linear_out(attended)
        return x + self.feed_forward.w_2(self.feed_forward.w_1(self.norm2(x)).relu())


class FunAsrAdaptor(nn.Module):
    """With no layers, it is our `stack`."""

    stored_as = "audio_adaptor."

    def __init__(self, layers: int, width: int) -> None:
        super().__init__()
        self.linear1 = nn.Linear(STACK * width, HIDDEN)
        self.linear2 = nn.Linear(HIDDEN, DECODER_WIDTH)
        blocks = (Block(DECODER_WIDTH, DECODER_WIDTH // 4, 8, 1e-12) for _ in range(layers))
        self.blocks = nn.Sequential(*blocks)

    def forward(self, states: Tensor) -> Tensor:
        return self.blocks(self.linear2(self.linear1(stacked(states)).relu()))


class VoxtralProjector(nn.Module):
    stored_as = "projector."

    def __init__(self, width: int) -> None:
        super().__init__()
        self.linear_1 = nn.Linear(STACK * width, DECODER_WIDTH, bias=False)
        self.linear_2 = nn.Linear(DECODER_WIDTH, DECODER_WIDTH, bias=False)

    def forward(self, states: Tensor) -> Tensor:
        return self.linear_2(F.gelu(self.linear_1(stacked(states))))


class OsumAdapter(nn.Module):
    stored_as = ""

    def __init__(self, width: int) -> None:
        super().__init__()
        layers = [
            layer
            for stride in (1, 2, 2)
            for layer in (nn.ZeroPad1d((2, 0)), nn.Conv1d(width, width, 3, stride), nn.GELU())
        ]
        self.down_sample_2 = nn.ModuleDict({"conv": nn.Sequential(*layers)})
        first = nn.Sequential(nn.Linear(width, width), nn.LayerNorm(width))
        self.speech_transformer = nn.ModuleDict(
            {
                "embed": nn.ModuleDict({"out": first}),
                "encoders": nn.Sequential(*(Block(width, HIDDEN, 4, 1e-5) for _ in range(4))),
                "after_norm": nn.LayerNorm(width),
            }
        )
        self.speech_llama_proj = nn.Linear(width, DECODER_WIDTH)
        self.speech_token_emded = nn.Embedding(7, DECODER_WIDTH)

    def forward(self, states: Tensor) -> Tensor:
        parts, width = self.speech_transformer, states.size(1)
        x = parts.embed.out(self.down_sample_2.conv(states.T).T) * math.sqrt(width)
        angles = torch.arange(len(x))[:, None] / 1e4 ** (torch.arange(0, width, 2) / width)
        x = x + torch.stack([angles.sin(), angles.cos()], 2).flatten(1)
        x = self.speech_llama_proj(parts.after_norm(parts.encoders(x)))
        marks = self.speech_token_emded.weight
        return torch.cat([marks[-2:-1], x, marks[-1:]])


PROJECTORS = {
    "stack": (partial(FunAsrAdaptor, 0), {"stack": STACK, "hidden": HIDDEN}),
    "transformer": (partial(FunAsrAdaptor, 2), {"stack": STACK, "hidden": HIDDEN}),
    "voxtral": (VoxtralProjector, {"stack": STACK}),
    "osum": (OsumAdapter, {"hidden": HIDDEN}),
}


class Composed(nn.Module):
    """It writes `run.toml` and the projector's file into `folder`. Whisper's window is 30 s."""

    def __init__(
        self,
        encoder: Path | str,
        kind: str,
        toy: Path,
        folder: Path,
        projector: nn.Module | None = None,
    ) -> None:
        super().__init__()
        torch.manual_seed(1)
        whole = transformers.AutoModel.from_pretrained(encoder, dtype=torch.float32)
        self.is_whisper = whole.config.model_type == "whisper"
        self.encoder = whole.encoder if self.is_whisper else whole
        if self.is_whisper:
            self.encoder.embed_positions.requires_grad_(False)
        self.front_end = transformers.AutoFeatureExtractor.from_pretrained(encoder)
        make, keys = PROJECTORS[kind]
        self.projector = projector or make(whole.config.hidden_size)
        randomise(self.projector)
        self.decoder = transformers.AutoModelForCausalLM.from_pretrained(
            toy / "decoder", dtype=torch.float32
        )
        self.tokenizer = Tokenizer.from_file(str(toy / "decoder/tokenizer.json"))

        torch.save(self.projector.state_dict(prefix=self.projector.stored_as), folder / "model.pt")
        self.config = folder / "run.toml"
        self.config.write_text(
            f'[model]\nencoder = "{encoder}"\ndecoder = "{toy / "decoder"}"\nprompt = "{PROMPT}"\n'
            f'init = "model.pt"\nfreeze = []\nprojector.kind = "{kind}"\n'
            + "".join(f"projector.{key} = {value}\n" for key, value in keys.items())
            + "[data]\nbatch_size = 9\nshuffle = false\n[optim]\nlr = 1e-3\neps = 1e-5\n"
            "[train]\nmax_steps = 3\nclip_norm = 0\n"
        )

    def embed(self, text: str) -> tuple[list[int], Tensor]:
        ids = self.tokenizer.encode(text, add_special_tokens=False).ids
        return ids, self.decoder.get_input_embeddings()(torch.tensor(ids))

    def forward(self, rows: list[dict[str, Any]]) -> dict[str, Tensor]:
        """What the probe gives, an utterance at a time, and the targets."""
        found = defaultdict(list)
        before, after = (self.embed(text)[1] for text in PROMPT.split("{audio}"))
        for row in rows:
            audio = soundfile.read(row["source"], dtype="float32")[0]
            inputs = self.front_end(audio, sampling_rate=16000, return_tensors="pt")
            features = inputs["input_features" if self.is_whisper else "input_values"]
            states = self.encoder(features).last_hidden_state[0]
            audible = states[: (len(audio) // 160 + 1) // 2] if self.is_whisper else states
            ids, answer = self.embed(row["target"])
            rows_in = torch.cat([before, self.projector(audible), after, answer])
            found["features"].append(features[0].T if self.is_whisper else features.T)
            found["encoded"].append(states)
            found["logits"].append(
                self.decoder(inputs_embeds=rows_in[None]).logits[0, -len(ids) - 1 :]
            )
            found["targets"].append(torch.tensor([*ids, self.decoder.config.eos_token_id]))
        return {name: torch.cat(parts) for name, parts in found.items()}
