"""Run the model in this folder with transformers: python load.py AUDIO...

It needs torch, transformers, peft, soundfile and soxr.
"""

import json
import math
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

import soundfile
import soxr
import torch
import torch.nn.functional as F
from peft import PeftModel
from safetensors.torch import load_file
from transformers import (
    AutoConfig,
    AutoModel,
    AutoModelForCausalLM,
    AutoModelForCTC,
    PreTrainedTokenizerFast,
    Wav2Vec2FeatureExtractor,
    WhisperFeatureExtractor,
    WhisperForConditionalGeneration,
    WhisperModel,
)
from transformers.models.whisper.modeling_whisper import WhisperEncoder

WHISPERS = {
    "model.encoder.": WhisperForConditionalGeneration,
    "encoder.": WhisperModel,
    "": WhisperEncoder,
}


class Projector:
    """From one utterance's states to its audio tokens."""

    def __init__(self, weights: dict[str, torch.Tensor], recipe: dict[str, Any]) -> None:
        self.weights = {name.removeprefix("projector."): value for name, value in weights.items()}
        self.recipe = recipe

    def parameters(self, name: str) -> tuple[torch.Tensor, torch.Tensor | None]:
        return self.weights[f"{name}.weight"], self.weights.get(f"{name}.bias")

    def linear(self, name: str, x: torch.Tensor) -> torch.Tensor:
        return F.linear(x, *self.parameters(name))

    def norm(self, name: str, x: torch.Tensor, eps: float = 1e-5) -> torch.Tensor:
        return F.layer_norm(x, x.shape[1:], *self.parameters(name), eps)

    def block(self, name: str, x: torch.Tensor, eps: float) -> torch.Tensor:
        normed = self.norm(f"{name}.input_layernorm", x, eps)
        qkv = (self.linear(f"{name}.self_attn.{part}_proj", normed) for part in "qkv")
        q, k, v = (part.unflatten(1, (self.recipe["heads"], -1)).transpose(0, 1) for part in qkv)
        attended = F.scaled_dot_product_attention(q, k, v).transpose(0, 1).flatten(1)
        x = x + self.linear(f"{name}.self_attn.o_proj", attended)
        normed = self.norm(f"{name}.post_attention_layernorm", x, eps)
        return x + self.linear(f"{name}.mlp.fc2", self.linear(f"{name}.mlp.fc1", normed).relu())

    def blocks(self, x: torch.Tensor, eps: float) -> torch.Tensor:
        count = sum(name.endswith(".mlp.fc1.weight") for name in self.weights)
        for index in range(count):
            x = self.block(f"layers.{index}", x, eps)
        return x

    def osum(self, x: torch.Tensor) -> torch.Tensor:
        for index, stride in enumerate((1, 2, 2)):
            x = F.gelu(F.conv1d(F.pad(x.T, (2, 0)), *self.parameters(f"conv.{index}"), stride)).T
        rows, width = x.shape
        frequencies = torch.exp(torch.arange(0, width, 2) * (-math.log(1e4) / width))
        angles = torch.outer(torch.arange(rows), frequencies)
        positions = torch.stack([angles.sin(), angles.cos()], 2).flatten(1)[:, :width]
        x = self.norm("input_norm", self.linear("input", x)) * math.sqrt(width) + positions
        x = self.linear("output", self.norm("output_norm", self.blocks(x, 1e-5)))
        begin, end = self.weights["marks.weight"].chunk(2)
        return torch.cat([begin, x, end])

    def __call__(self, states: torch.Tensor) -> torch.Tensor:
        kind, stack = self.recipe["projector"], self.recipe["stack"]
        if kind == "osum":
            return self.osum(states)
        extra = -len(states) % stack if self.recipe["partial"] == "pad" else -(len(states) % stack)
        x = F.pad(states, (0, 0, 0, extra)).reshape(-1, stack * states.size(1))
        if kind == "linear":
            return self.linear("linear", x)
        if kind == "stack":
            return self.linear("linear2", self.linear("linear1", x).relu())
        if kind == "voxtral":
            return self.linear("linear_2", F.gelu(self.linear("linear_1", x)))
        return self.blocks(self.linear("linear_2", self.linear("linear_1", x).relu()), 1e-12)


class SpeechLlm:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.recipe = json.loads((folder / "speech_llm.json").read_text())
        config = self.fetch(AutoConfig, "encoder")
        self.is_whisper = config.model_type == "whisper"
        prefix = self.recipe["encoder_prefix"]
        if self.is_whisper:
            whole = self.load(WHISPERS[prefix], "encoder")
            self.front_end = WhisperFeatureExtractor(feature_size=config.num_mel_bins)
        else:
            whole = self.load(AutoModelForCTC if prefix else AutoModel, "encoder")
            self.front_end = self.fetch(Wav2Vec2FeatureExtractor, "encoder")
        self.encoder = whole.get_submodule(prefix.rstrip("."))
        self.decoder = self.load(AutoModelForCausalLM, "decoder")
        self.tokenizer = self.fetch(PreTrainedTokenizerFast, "decoder")
        self.project = Projector(load_file(folder / "projector.safetensors"), self.recipe)

    def location(self, part: str) -> str:
        name = str(self.recipe[part]["model"])
        if name.startswith("ms://"):
            name, _, revision = name.removeprefix("ms://").partition("@")
            return str(import_module("modelscope").snapshot_download(name, revision=revision))
        return str(self.folder / name) if name == part else name

    def fetch(self, kind: Any, part: str, **options: Any) -> Any:
        revision = self.recipe[part].get("revision", "main")
        return kind.from_pretrained(self.location(part), revision=revision, **options)

    def load(self, kind: Any, part: str) -> Any:
        model = self.fetch(kind, part, dtype=torch.float32)
        if "adapter" not in self.recipe[part]:
            return model
        adapted = PeftModel.from_pretrained(model, self.folder / part)
        # WavLM's attention reads its layers' weights, and so would pass an adapter by.
        merges = model.config.model_type == "wavlm"
        return adapted.merge_and_unload() if merges else adapted.get_base_model()

    def encode(self, audio: Any) -> torch.Tensor:
        if not self.is_whisper:
            samples = self.front_end(audio, sampling_rate=16000, return_tensors="pt").input_values
            return self.encoder(samples).last_hidden_state[0]
        padding = "max_length" if self.recipe["encoder_window"] == "30s" else "longest"
        mel = self.front_end(audio, sampling_rate=16000, padding=padding, return_tensors="pt")
        # Whisper's own forward() takes only 30 s.
        x = F.gelu(self.encoder.conv2(F.gelu(self.encoder.conv1(mel.input_features)))).mT
        x = x + self.encoder.embed_positions.weight[: x.size(1)]
        for layer in self.encoder.layers:
            x = layer(x, None)
        states = self.encoder.layer_norm(x)[0]
        return states if self.recipe["states"] == "all" else states[: (len(audio) // 160 + 1) // 2]

    def prompt(self, path: str) -> torch.Tensor:
        """The decoder's input for an audio file: [1, rows, width]."""
        audio, rate = soundfile.read(path, dtype="float32", always_2d=True)
        if self.is_whisper and len(audio) > 30 * rate:
            raise ValueError(f"{path} is longer than the encoder's 30 s")
        audio = audio.mean(1) if rate == 16000 else soxr.resample(audio.mean(1), rate, 16000)
        before, after = (
            self.decoder.get_input_embeddings()(torch.tensor(self.recipe[key], dtype=torch.long))
            for key in ("ids_before_audio", "ids_after_audio")
        )
        return torch.cat([before, self.project(self.encode(audio)), after])[None]

    def transcribe(
        self, path: str, max_new_tokens: int | None = None, num_beams: int | None = None
    ) -> str:
        """By default with the settings that the model was validated with."""
        spoken = int(soundfile.info(path).duration * self.recipe["tokens_per_second"])
        max_new_tokens = max_new_tokens or spoken + self.recipe["spare_tokens"]
        num_beams = num_beams or int(self.recipe["beams"])
        stop = self.tokenizer.convert_tokens_to_ids(self.recipe["stop_token"])
        with torch.no_grad():
            ids = self.decoder.generate(
                inputs_embeds=self.prompt(path),
                max_new_tokens=max_new_tokens,
                num_beams=num_beams,
                early_stopping=num_beams > 1,
                length_penalty=self.recipe["length_penalty"] if num_beams > 1 else 1.0,
                do_sample=False,
                repetition_penalty=1.0,
                eos_token_id=stop,
                pad_token_id=stop,
            )
        return " ".join(self.tokenizer.decode(ids[0], skip_special_tokens=True).split())


if __name__ == "__main__":
    model = SpeechLlm(Path(__file__).parent)
    for file in sys.argv[1:]:
        print(model.transcribe(file))
