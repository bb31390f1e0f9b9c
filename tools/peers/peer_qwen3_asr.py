"""Train Qwen3-ASR with Transformers + PEFT on one device, and print each step's figures."""

import argparse
import ctypes
import itertools
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
import transformers
from peft import LoraConfig, inject_adapter_in_model
from torch import Tensor
from torch.nn.attention import sdpa_kernel
from transformers.models.qwen3_asr.modeling_qwen3_asr import get_audio_cu_seqlens

from tools.harness import filler
from tools.peers import peer_loop
from tools.peers.peer_loop import Batch

PROMPT = (
    "<|im_start|>system\n<|im_end|>\n"
    "<|im_start|>user\n<|audio_start|><|audio_pad|><|audio_end|><|im_end|>\n"
    "<|im_start|>assistant\n"
)
TARGETS = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]
LORA_RANK = 16
DROPOUT = {"LoRA with dropout": 0.05, "LoRA": 0.0}
# Padding is on the right, where causal attention never looks, so flash attention needs no mask.
NO_MASK = {"full_attention": None}


def load_model(args: argparse.Namespace) -> Any:
    model = transformers.Qwen3ASRForConditionalGeneration.from_pretrained(
        args.folder / "model", dtype=peer_loop.TYPES[args.precision], attn_implementation="sdpa"
    )
    if args.recipe in DROPOUT:
        model.requires_grad_(False)
        config = LoraConfig(
            r=LORA_RANK,
            lora_alpha=2 * LORA_RANK,
            lora_dropout=DROPOUT[args.recipe],
            target_modules=TARGETS,
        )
        inject_adapter_in_model(config, model.model.language_model)
    return peer_loop.ready_to_train(model, args.device)


def attention_windows(config: Any, frame_mask: Tensor) -> list[int]:
    """The encoder's offsets. Left to find them, it would wait for the device at every clip."""
    chunk_frames = frame_mask.reshape(-1, 2 * config.n_window).sum(1)
    offsets = get_audio_cu_seqlens(
        chunk_frames, frame_mask.sum(1), config.n_window_infer, config.n_window
    )
    return list(offsets.tolist())


def collate(processor: Any, config: Any, audio: list[np.ndarray], texts: list[str]) -> Batch:
    answers = [f"language None<asr_text>{text}<|im_end|>" for text in texts]
    inputs = processor(
        text=[PROMPT + answer for answer in answers], audio=audio, padding_side="right"
    )
    ids = inputs["input_ids"]
    labels = torch.full_like(ids, peer_loop.NO_LABEL)
    ends = inputs["attention_mask"].sum(1).tolist()
    for row, (answer, end) in enumerate(zip(processor.tokenizer(answers).input_ids, ends)):
        labels[row, end - len(answer) : end] = torch.tensor(answer)
    ids = ids[:, :-1].contiguous()
    return {
        "ids": ids,
        "audio_rows": (ids.flatten() == config.audio_token_id).nonzero().flatten(),
        "features": inputs["input_features"],
        "frame_mask": inputs["input_features_mask"],
        "windows": attention_windows(config.audio_config, inputs["input_features_mask"]),
        **peer_loop.labelled_rows(labels[:, 1:]),
    }


def loss(model: Any, batch: Batch) -> Tensor:
    with sdpa_kernel(peer_loop.BACKENDS_FOR_VARIED_LENGTHS):
        audio = model.model.get_audio_features(
            batch["features"], batch["frame_mask"], cu_seqlens=torch.tensor(batch["windows"])
        ).pooler_output
        text = model.get_input_embeddings()(batch["ids"])
        rows = text.flatten(0, 1).index_copy(0, batch["audio_rows"], audio.to(text.dtype))
        output = model.model.language_model(
            inputs_embeds=rows.view_as(text), attention_mask=NO_MASK, use_cache=False
        )
    return peer_loop.loss_at_labels(model.lm_head, output.last_hidden_state, batch)


def decoder_loss(model: Any, batch: Batch) -> Tensor:
    """Without the encoder, for a batch of clips that are all alike."""
    output = model.model.language_model(
        input_ids=batch["ids"], attention_mask=NO_MASK, use_cache=False
    )
    labels_per_clip = len(batch["targets"]) // len(batch["ids"])
    logits = model.lm_head(output.last_hidden_state[:, -labels_per_clip:])
    return F.cross_entropy(logits.flatten(0, 1).float(), batch["targets"])


def count_launches(model: Any, batch: Batch, args: argparse.Namespace) -> None:
    torch.autograd.set_multithreading_enabled(False)  # launches are counted by thread
    torch.backends.cuda.enable_cudnn_sdp(False)
    data = itertools.repeat(batch, args.steps)
    for _ in peer_loop.train(model, partial(decoder_loss, model), data, args):
        ctypes.CDLL(None).dry_gpu_end_step()


def main() -> None:
    parser = peer_loop.make_parser(__doc__)
    parser.add_argument("recipe", choices=filler.RECIPES)
    parser.add_argument(
        "--dry",
        action="store_true",
        help="for the dry GPU: no encoder, since that reads lengths back from the device",
    )
    args = parser.parse_args()
    model = load_model(args)
    processor = transformers.AutoProcessor.from_pretrained(args.folder / "model")
    make_batch = partial(collate, processor, model.config)
    if args.dry:
        count_launches(model, next(peer_loop.batches(args, make_batch)), args)
    else:
        peer_loop.run_race(model, partial(loss, model), make_batch, args)


if __name__ == "__main__":
    main()
