"""What transformers, PEFT and PyTorch compute for a Shardvox config or MODEL."""

import json
import subprocess
import tomllib
from collections import defaultdict
from pathlib import Path
from typing import Any

import soundfile
import soxr
import torch
import torch.nn.functional as F
from peft import PeftModel
from safetensors.torch import load_file
from tokenizers import Tokenizer
from torch import Tensor
from transformers import AutoModelForCausalLM, WhisperFeatureExtractor, WhisperModel
from transformers.utils import cached_file

from tools.peers import peer_train

Tensors = dict[str, Tensor]


def plain_name(name: str) -> str:
    return name.replace(".base_layer", "").replace(".default", "")


def peer_model(config_path: Path, **model_changes: Any) -> tuple[peer_train.SpeechLlm, dict]:
    config = tomllib.loads(config_path.read_text())
    config["model"].update(model_changes)
    model = peer_train.SpeechLlm(config_path.parent, config, "tuned", "ddp")
    model.encoder.embed_positions.requires_grad_(False)  # as Whisper defines them
    return model, config


def train_in_pytorch(
    model: peer_train.SpeechLlm, root: Path, config: dict, optimizer: torch.optim.Optimizer
) -> tuple[list[float], Tensors, Tensors]:
    """The losses, the first step's gradients, and the last weights."""
    trainable = {plain_name(k): v for k, v in model.named_parameters() if v.requires_grad}
    losses, first = [], {}
    for batch in peer_train.read_steps(root, config, 0, torch.device("cpu")):
        optimizer.zero_grad()
        loss = model(batch) / sum(len(utterance.answer) for utterance in batch)
        loss.backward()
        first = first or {name: weight.grad.clone() for name, weight in trainable.items()}
        torch.nn.utils.clip_grad_norm_(trainable.values(), config["train"]["clip_norm"])
        optimizer.step()
        losses.append(loss.item())
    return losses, first, {name: weight.detach() for name, weight in trainable.items()}


def read_checkpoint(folder: Path, kind: str) -> Tensors:
    """Written from docs/checkpoints.md alone."""
    shapes = json.loads((folder / "checkpoint.json").read_text())["shapes"]
    pieces = defaultdict(dict)
    for file in folder.glob("rank-*.safetensors"):
        for key, piece in load_file(file).items():
            if key.startswith(f"{kind}/"):
                name, first = key.removeprefix(f"{kind}/").rsplit("@", 1)
                pieces[name][int(first)] = piece
    return {
        name: torch.cat([parts[first] for first in sorted(parts)]).view(shapes[name])
        for name, parts in pieces.items()
    }


def read_model(folder: Path) -> Tensors:
    weights = load_file(folder / "model.safetensors")
    for scope, adapter in (("decoder", "adapter"), ("encoder", "encoder_adapter")):
        if (folder / adapter).exists():
            tensors = load_file(folder / adapter / "adapter_model.safetensors")
            weights |= {k.replace("base_model.model", scope, 1): v for k, v in tensors.items()}
    return weights


def assert_is_mean(model: Path, checkpoints: list[Path]) -> None:
    """An adapter's product must be the truncated SVD of the mean of the checkpoints' products."""
    terms = [read_checkpoint(folder, "weight") for folder in checkpoints]
    # After PiSSA, model.safetensors has the factors themselves.
    weights = read_model(model) | load_file(model / "model.safetensors")
    assert weights.keys() == terms[0].keys()
    for name, weight in weights.items():
        if name.endswith(".lora_B.weight"):
            down = name.replace("lora_B", "lora_A")
            products = [term[name].double() @ term[down].double() for term in terms]
            u, values, v = torch.linalg.svd(torch.stack(products).mean(0), full_matrices=False)
            values[weight.size(1) :] = 0
            assert distance(weight.double() @ weights[down].double(), u * values @ v) < 1e-6
        elif not name.endswith(".lora_A.weight"):
            torch.testing.assert_close(weight, torch.stack([term[name] for term in terms]).mean(0))


def distance(actual: Tensor, expected: Tensor) -> float:
    """Relative, in the L2 norm."""
    assert actual.shape == expected.shape
    return ((actual - expected).norm() / expected.norm()).item()


def probe(model: Path | str, manifest: Path, out: Path, *settings: str) -> Tensors:
    """Shardvox's features, encoder output and logits for a manifest as one batch."""
    words = ["shardvox-probe", "forward", model, manifest, out, *settings]
    subprocess.run(words, check=True, timeout=300)
    return load_file(out)


class Transformers:
    """A MODEL with frozen bases, put together from transformers and PEFT."""

    def __init__(self, folder: Path) -> None:
        self.settings = json.loads((folder / "model.json").read_text())["settings"]
        encoder, decoder = (
            self.settings[f"model.{k}"].split("@")[0] for k in ("encoder", "decoder")
        )
        self.front_end = WhisperFeatureExtractor.from_pretrained(encoder)
        self.encoder = WhisperModel.from_pretrained(encoder, dtype=torch.float32).encoder
        self.decoder = AutoModelForCausalLM.from_pretrained(decoder, dtype=torch.float32)
        self.tokenizer = Tokenizer.from_file(cached_file(decoder, "tokenizer.json"))
        self.stop = self.tokenizer.token_to_id(self.settings["model.stop_token"])
        self.projector = load_file(folder / "model.safetensors")
        for module, adapter in ((self.decoder, "adapter"), (self.encoder, "encoder_adapter")):
            if (folder / adapter).exists():
                PeftModel.from_pretrained(module, folder / adapter)

    def ids(self, text: str) -> list[int]:
        return self.tokenizer.encode(text, add_special_tokens=False).ids

    def embed(self, ids: list[int]) -> Tensor:
        return self.decoder.get_input_embeddings()(torch.tensor(ids, dtype=torch.long))

    def listen(self, path: str) -> tuple[Tensor, Tensor, Tensor]:
        """The features, the encoder's output, and the decoder's whole prompt."""
        audio, rate = soundfile.read(path, dtype="float32", always_2d=True)
        audio = soxr.resample(audio.mean(1), rate, 16000) if rate != 16000 else audio.mean(1)
        padded = self.settings["model.encoder_window"] == "30s"
        mel = self.front_end(
            audio,
            sampling_rate=16000,
            padding="max_length" if padded else "longest",
            return_tensors="pt",
        ).input_features
        if padded:
            encoded = self.encoder(mel).last_hidden_state[0]
        else:
            x = F.gelu(self.encoder.conv2(F.gelu(self.encoder.conv1(mel)))).transpose(1, 2)
            x = x + self.encoder.embed_positions.weight[: x.size(1)]
            for layer in self.encoder.layers:
                x = layer(x, None)
            encoded = self.encoder.layer_norm(x)[0]
        stack = self.settings["model.projector.stack"]
        x = encoded[: (len(audio) // 160 + 1) // 2]
        x = F.pad(x, (0, 0, 0, -len(x) % stack)).reshape(-1, stack * x.size(1))
        first, second = (
            [self.projector[f"projector.linear{i}.{k}"] for k in ("weight", "bias")] for i in (1, 2)
        )
        x = F.linear(F.linear(x, *first).relu(), *second)
        before, after = (
            self.embed(self.ids(s)) for s in self.settings["model.prompt"].split("{audio}")
        )
        return mel[0].T, encoded, torch.cat([before, x, after])

    @torch.no_grad()
    def forward(self, rows: list[dict[str, Any]]) -> Tensors:
        """What probe() gives, an utterance at a time, and the targets."""
        found = defaultdict(list)
        for row in rows:
            features, encoded, prompt = self.listen(row["source"])
            answer = self.ids(row["target"])
            logits = self.decoder(
                inputs_embeds=torch.cat([prompt, self.embed(answer)])[None]
            ).logits
            found["features"].append(features)
            found["encoded"].append(encoded)
            found["logits"].append(logits[0, len(prompt) - 1 :])
            found["targets"].append(torch.tensor([*answer, self.stop]))
        return {name: torch.cat(parts) for name, parts in found.items()}

    @torch.no_grad()
    def transcribe(self, path: str, most: int) -> str:
        prompt = self.listen(path)[2][None]
        ids = self.decoder.generate(
            inputs_embeds=prompt,
            max_new_tokens=most,
            do_sample=False,
            eos_token_id=self.stop,
            pad_token_id=self.stop,
        )
        return " ".join(self.tokenizer.decode(ids[0].tolist()).split())


def assert_same_forward(
    model: Path, manifest: Path, rows: list[dict[str, Any]], scratch: Path
) -> None:
    ours = probe(model, manifest, scratch / "probe.safetensors")
    theirs = Transformers(model).forward(rows)
    errors = {
        name: distance(tensor, theirs[name]) for name, tensor in ours.items() if name != "ids"
    }
    print(errors)
    assert set(errors) == {"features", "encoded", "logits"}
    assert all(error < 1e-4 for error in errors.values()), errors
