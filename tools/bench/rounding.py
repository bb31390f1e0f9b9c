"""What bf16 loses of a released Whisper and of a young adapter, beside Transformers + PEFT.

On a CPU with bf16 instructions, Shardvox rounds in the order that it does on a GPU.
"""

import argparse
import csv
import json
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import soundfile
import torch
import transformers
from peft import PeftModel
from safetensors.torch import load_file
from torch import Tensor

from tools.harness.runs import ROOT, print_table, run_quietly

SAMPLE_RATE = 16000
Outputs = dict[str, Tensor]  # the encoder's states and the logits, of all clips end to end


def write_manifest(corpus: Path, clips: int, path: Path) -> Path:
    with (corpus / "valid.csv").open() as file:
        rows = list(csv.DictReader(file))[:clips]
    lines = [
        json.dumps({"source": str(corpus / row["file_name"]), "target": row["transcription"]})
        for row in rows
    ]
    path.write_text("\n".join(lines) + "\n")
    return path


def train_adapter(model: str, manifest: Path, language: str, rate: float, work: Path) -> Path:
    """One step in fp32, on the layers that write to the residual stream. Returns its export."""
    settings = [f"model.pretrained={model}", f"data.language={language}", "device=cpu"]
    settings += [
        f"data.train={manifest}",
        f"data.valid={manifest}",
        "valid.decode=false",
        "data.allow_overlap=true",
    ]
    settings += ["lora.targets=out_proj,fc2,encoder.out_proj,encoder.fc2", "data.batch_size=2"]
    settings += [f"optim.lr={rate}", "schedule.kind=constant", "schedule.warmup_share=0"]
    settings += ["train.max_steps=1", "valid.at_start=false", "checkpoint.best_by=loss"]
    config = str(ROOT / "configs/whisper.toml")
    run_quietly(["shardvox", "train", config, f"output_dir={work / 'run'}", *settings])
    run_quietly(["shardvox", "export", str(work / "run/final"), str(work / "adapter")])
    return work / "adapter"


def ours(probe: str, manifest: Path, language: str, model: str, precision: str) -> Outputs:
    out = manifest.with_name("outputs")
    settings = [f"data.language={language}", f"train.precision={precision}", "device=cpu"]
    settings.append("decode.merge_adapters=false")
    run_quietly([probe, "forward", model, str(manifest), str(out), *settings])
    return {name: tensor.clone() for name, tensor in load_file(out).items()}


@torch.no_grad()
def peers(base: str, manifest: Path, language: str, model: str) -> Outputs:
    """With bf16 weights, and adapters in fp32 as PEFT keeps them."""
    processor = transformers.WhisperProcessor.from_pretrained(
        base, language=language, task="transcribe"
    )
    network: torch.nn.Module = transformers.WhisperForConditionalGeneration.from_pretrained(
        base, dtype=torch.bfloat16
    )
    if model != base:
        network = PeftModel.from_pretrained(network, model)
    states, logits = [], []
    for row in map(json.loads, manifest.read_text().splitlines()):
        audio = soundfile.read(row["source"], dtype="float32")[0]
        features = processor(audio, sampling_rate=SAMPLE_RATE, return_tensors="pt").input_features
        ids = torch.tensor([processor.tokenizer(" " + row["target"]).input_ids])
        output = network(input_features=features.bfloat16(), decoder_input_ids=ids[:, :-1])
        states.append(output.encoder_last_hidden_state[0])
        logits.append(output.logits[0])
    return {"encoded": torch.cat(states).float(), "logits": torch.cat(logits).float()}


def cells(narrow: list[Outputs], exact: list[Outputs]) -> list[str]:
    """Each list has the stock model's outputs, and then the adapted model's.

    A few states have far larger errors than the rest, so their figures are medians.
    """
    states, exact_states = narrow[0]["encoded"], exact[0]["encoded"]
    error = ((states - exact_states).norm(dim=1) / exact_states.norm(dim=1)).median()
    divergence = torch.nn.functional.kl_div(
        narrow[0]["logits"].log_softmax(1),
        exact[0]["logits"].log_softmax(1),
        log_target=True,
        reduction="batchmean",
    )
    arrived = narrow[1]["encoded"] - states
    sent = exact[1]["encoded"] - exact_states
    share = ((arrived * sent).sum(1) / sent.square().sum(1)).median()
    return [f"{error:.2%}", f"{divergence:.1e}", f"{share:.0%}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="a folder with valid.csv")
    parser.add_argument("--language", default="nl")
    parser.add_argument("--model", default="openai/whisper-small")
    parser.add_argument("--clips", type=int, default=8)
    parser.add_argument("--rate", type=float, default=1e-4, help="of the adapter's one step")
    parser.add_argument("--against", help="another build of shardvox-probe, to run beside this one")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        manifest = write_manifest(args.corpus.resolve(), args.clips, work / "clips.jsonl")
        models = [
            args.model,
            str(train_adapter(args.model, manifest, args.language, args.rate, work)),
        ]
        sides: dict[str, Callable[[str], Outputs]] = {
            probe: partial(ours, probe, manifest, args.language, precision="bf16")
            for probe in filter(None, (args.against, "shardvox-probe"))
        }
        sides["Transformers + PEFT"] = partial(peers, args.model, manifest, args.language)
        exact = [ours("shardvox-probe", manifest, args.language, each, "fp32") for each in models]
        rows = [[name, *cells(list(map(run, models)), exact)] for name, run in sides.items()]
    head = ["Error of the encoder's states", "KL divergence of a token", "Adapter's effect"]
    print_table(["In bf16", *head], rows)


if __name__ == "__main__":
    main()
