"""Run the model in this folder with transformers: python load.py AUDIO...

It needs torch, transformers, peft, soundfile and soxr.
"""

import json
import sys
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
    AutoModelForCausalLM,
    PreTrainedTokenizerFast,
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


class SpeechLlm:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.recipe = json.loads((folder / "speech_llm.json").read_text())
        prefix = self.recipe["encoder_prefix"]
        self.encoder = self.load(WHISPERS[prefix], "encoder").get_submodule(prefix.rstrip("."))
        self.decoder = self.load(AutoModelForCausalLM, "decoder")
        bins = self.fetch(AutoConfig, "encoder").num_mel_bins
        self.front_end = WhisperFeatureExtractor(feature_size=bins)
        self.tokenizer = self.fetch(PreTrainedTokenizerFast, "decoder")
        self.projector = load_file(folder / "projector.safetensors")

    def place(self, part: str) -> str:
        name = str(self.recipe[part]["model"])
        return str(self.folder / name) if name == part else name

    def fetch(self, kind: Any, part: str, **options: Any) -> Any:
        revision = self.recipe[part].get("revision", "main")
        return kind.from_pretrained(self.place(part), revision=revision, **options)

    def load(self, kind: Any, part: str) -> Any:
        model = self.fetch(kind, part, dtype=torch.float32)
        if "adapter" in self.recipe[part]:
            return PeftModel.from_pretrained(model, self.folder / part).get_base_model()
        return model

    def encode(self, audio: Any) -> torch.Tensor:
        padding = "max_length" if self.recipe["encoder_window"] == "30s" else "longest"
        mel = self.front_end(audio, sampling_rate=16000, padding=padding, return_tensors="pt")
        # Whisper's own forward() takes only 30 s.
        x = F.gelu(self.encoder.conv2(F.gelu(self.encoder.conv1(mel.input_features)))).mT
        x = x + self.encoder.embed_positions.weight[: x.size(1)]
        for layer in self.encoder.layers:
            x = layer(x, None)
        states = self.encoder.layer_norm(x)[0]
        return states if self.recipe["states"] == "all" else states[: (len(audio) // 160 + 1) // 2]

    def project(self, states: torch.Tensor) -> torch.Tensor:
        def linear(name: str, x: torch.Tensor) -> torch.Tensor:
            return F.linear(
                x, *(self.projector[f"projector.{name}.{k}"] for k in ("weight", "bias"))
            )

        stack = self.recipe["stack"]
        extra = -len(states) % stack if self.recipe["partial"] == "pad" else -(len(states) % stack)
        x = F.pad(states, (0, 0, 0, extra)).reshape(-1, stack * states.size(1))
        if "projector.linear.weight" in self.projector:
            return linear("linear", x)
        return linear("linear2", linear("linear1", x).relu())

    def prompt(self, path: str) -> torch.Tensor:
        """The decoder's input for an audio file: [1, rows, width]."""
        audio, rate = soundfile.read(path, dtype="float32", always_2d=True)
        if len(audio) > 30 * rate:
            raise ValueError(f"{path} is longer than the encoder's 30 s")
        audio = audio.mean(1) if rate == 16000 else soxr.resample(audio.mean(1), rate, 16000)
        before, after = (
            self.decoder.get_input_embeddings()(torch.tensor(self.recipe[key], dtype=torch.long))
            for key in ("ids_before_audio", "ids_after_audio")
        )
        return torch.cat([before, self.project(self.encode(audio)), after])[None]

    def transcribe(self, path: str, max_new_tokens: int = 256, num_beams: int = 1) -> str:
        stop = self.tokenizer.convert_tokens_to_ids(self.recipe["stop_token"])
        with torch.no_grad():
            ids = self.decoder.generate(
                inputs_embeds=self.prompt(path),
                max_new_tokens=max_new_tokens,
                num_beams=num_beams,
                early_stopping=num_beams > 1,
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
