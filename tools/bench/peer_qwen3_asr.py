"""Train a workload of filler.py with Transformers + PEFT on one device, and print its speed.

Its inputs are ready before the clock starts, and it makes logits only where there are labels.
"""

import argparse
import ctypes
import itertools
import json
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import torch
import torch.nn.functional as F
import transformers
from peft import LoraConfig, inject_adapter_in_model
from torch import Tensor

from tools.bench import filler

CLIPS = 12
PROMPT = (
    "<|im_start|>system\n<|im_end|>\n"
    "<|im_start|>user\n<|audio_start|><|audio_pad|><|audio_end|><|im_end|>\n"
    "<|im_start|>assistant\n"
)
TARGETS = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]
DROPOUT = {"LoRA with dropout": 0.05, "LoRA": 0.0}


def load_model(folder: Path, recipe: str, device: str) -> Any:
    """Frozen weights are bf16, and those that train are fp32 under autocast."""
    model = transformers.Qwen3ASRForConditionalGeneration.from_pretrained(
        folder / "model", dtype=torch.bfloat16
    )
    if recipe in DROPOUT:
        model.requires_grad_(False)
        config = LoraConfig(r=16, lora_dropout=DROPOUT[recipe], target_modules=TARGETS)
        inject_adapter_in_model(config, model.model.language_model)
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data = parameter.data.float()
    return model.to(device).train()


def make_loss(folder: Path, model: Any, device: str, decoder_only: bool) -> Callable[[], Tensor]:
    processor = transformers.AutoProcessor.from_pretrained(folder / "model")
    answer = f"language None<asr_text>{filler.TRANSCRIPT}<|im_end|>"
    labels = len(processor.tokenizer(answer).input_ids)
    audio = (0.1 * torch.randn(filler.CLIP_SECONDS * filler.SAMPLE_RATE)).numpy()
    inputs = processor(text=[PROMPT + answer] * CLIPS, audio=[audio] * CLIPS).to(device)
    targets = inputs["input_ids"][:, -labels:].flatten()
    inputs.update(input_ids=inputs["input_ids"][:, :-1], attention_mask=None)

    def loss() -> Tensor:
        if decoder_only:
            # Left to choose a mask, it would read the dry GPU's zeros and take its slow path.
            output = model.model.language_model(
                input_ids=inputs["input_ids"],
                attention_mask={"full_attention": None},
                use_cache=False,
            )
        else:
            output = model.model(**inputs, use_cache=False)
        logits = model.lm_head(output.last_hidden_state[:, -labels:])
        return F.cross_entropy(logits.flatten(0, 1).float(), targets)

    return loss


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("recipe", choices=filler.RECIPES)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--steps", type=int, default=filler.RACE_STEPS)
    parser.add_argument(
        "--dry",
        action="store_true",
        help="for the dry GPU: no encoder, since that reads lengths back from the device",
    )
    args = parser.parse_args()
    if args.dry:
        torch.autograd.set_multithreading_enabled(False)  # launches are counted by thread
        torch.backends.cuda.enable_cudnn_sdp(False)

    model = load_model(args.folder, args.recipe, args.device)
    loss_of_batch = make_loss(args.folder, model, args.device, decoder_only=args.dry)
    trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trainable, lr=1e-4, fused=True)
    ends, unread = [], None
    for _ in range(args.steps):
        with torch.autocast(args.device, torch.bfloat16):
            loss = loss_of_batch()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trainable, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        if unread is not None:
            unread.item()  # a step late, as Shardvox reads it
        unread = loss.detach()
        ends.append(time.perf_counter())
        if args.dry:
            ctypes.CDLL(None).dry_gpu_end_step()
    times = [after - before for before, after in itertools.pairwise(ends)]
    seconds = median(times[filler.RACE_WARM_UP_STEPS :] or times)
    print(json.dumps({"audio_seconds_per_second": CLIPS * filler.CLIP_SECONDS / seconds}))


if __name__ == "__main__":
    main()
