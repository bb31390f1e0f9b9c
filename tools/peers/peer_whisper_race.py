"""LoRA-tune Whisper with Transformers + PEFT on one device, and print each step's figures.

Every clip is padded to 30 s, since transformers' encoder takes no other length.
"""

import argparse
from functools import partial
from typing import Any

import numpy as np
import torch
import transformers
from peft import LoraConfig, inject_adapter_in_model
from torch import Tensor
from torch.nn.attention import sdpa_kernel
from torch.nn.utils.rnn import pad_sequence

from tools.harness import filler, race
from tools.peers import peer_loop
from tools.peers.peer_loop import Batch

TARGETS = ["q_proj", "k_proj", "v_proj", "out_proj", "fc1", "fc2"]


def load_model(args: argparse.Namespace) -> Any:
    model = transformers.WhisperForConditionalGeneration.from_pretrained(
        args.folder / "model", dtype=peer_loop.TYPES[args.precision], attn_implementation="sdpa"
    )
    model.requires_grad_(False)
    rank = race.WHISPER_LORA_RANK
    inject_adapter_in_model(LoraConfig(r=rank, lora_alpha=2 * rank, target_modules=TARGETS), model)
    return peer_loop.ready_to_train(model, args.device)


def collate(extractor: Any, tokenizer: Any, audio: list[np.ndarray], texts: list[str]) -> Batch:
    """Padding is on the right, where causal attention never looks, so there is no mask."""
    features = extractor(audio, sampling_rate=filler.SAMPLE_RATE, return_tensors="pt")
    sequences = [torch.tensor(tokenizer(" " + text).input_ids) for text in texts]
    ids = pad_sequence([each[:-1] for each in sequences], batch_first=True)
    labels = pad_sequence(
        [each[1:] for each in sequences], batch_first=True, padding_value=peer_loop.NO_LABEL
    )
    return {"features": features.input_features, "ids": ids, **peer_loop.labelled_rows(labels)}


def loss(model: Any, batch: Batch) -> Tensor:
    # The encoder has one shape, so PyTorch is free to choose cuDNN's attention for it.
    encoded = model.model.encoder(batch["features"]).last_hidden_state
    with sdpa_kernel(peer_loop.BACKENDS_FOR_VARIED_LENGTHS):
        output = model.model.decoder(
            input_ids=batch["ids"], encoder_hidden_states=encoded, use_cache=False
        )
    return peer_loop.loss_at_labels(model.proj_out, output.last_hidden_state, batch)


def main() -> None:
    args = peer_loop.make_parser(__doc__).parse_args()
    model = load_model(args)
    extractor = transformers.WhisperFeatureExtractor.from_pretrained(args.folder / "model")
    tokenizer = transformers.WhisperTokenizer.from_pretrained(args.folder / "model")
    tokenizer.set_prefix_tokens(language="en", task="transcribe", predict_timestamps=False)
    peer_loop.run_race(model, partial(loss, model), partial(collate, extractor, tokenizer), args)


if __name__ == "__main__":
    main()
