"""Checks of a whole model against one in PyTorch, which has `forward(rows)` as the probe has it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from tests.support import pytorch
from tests.support.harness import near, train, write_manifest

Rows = list[dict[str, Any]]
Forward = Callable[[Rows], dict[str, Tensor]]


def assert_same_outputs(model: Path, forward: Forward, rows: Rows, scratch: Path) -> None:
    """Of all the rows in one batch, and of the first alone."""
    for some in (rows, rows[:1]):
        ours = pytorch.probe(model, write_manifest(scratch / "m.jsonl", some), scratch / "probe")
        with torch.no_grad():
            theirs = forward(some)
        if "ids" in theirs:
            assert ours["ids"].tolist() == theirs["ids"].tolist()
        for name in {"features", "logits"} | ({"encoded"} & set(theirs)):
            assert pytorch.distance(ours[name], theirs[name]) < 1e-4, name


def assert_same_training(
    config: Path,
    model: nn.Module,
    forward: Forward,
    rows: Rows,
    scratch: Path,
    own_name: Callable[[str], str],
) -> None:
    """Three losses and the first gradients, at stage 0 and at stage 3. It trains `model`."""
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3, eps=1e-5, weight_decay=0)
    losses, first = [], {}
    for _ in range(3):
        optimizer.zero_grad()
        found = forward(rows)
        (loss := nn.functional.cross_entropy(found["logits"], found["targets"])).backward()
        first = first or {
            own_name(name): weight.grad.clone()
            for name, weight in model.named_parameters()
            if weight.grad is not None
        }
        optimizer.step()
        losses.append(loss.item())

    settings = [f"data.train={write_manifest(scratch / 'train.jsonl', rows)}", "model.freeze=[]"]
    settings += ["optim.lr=1e-3", "train.max_steps=3", "checkpoint.every_steps=1"]
    for stage, ranks in ((0, 1), (3, 2)):
        words = [*settings, "checkpoint.keep_last=3", f"zero.stage={stage}"]
        run = train(config, scratch / f"stage-{stage}", *words, ranks=ranks)
        assert run.losses == near(losses)
        means = pytorch.read_checkpoint(run.checkpoint(1), "mean")
        assert set(means) == set(first)
        for name, gradient in first.items():
            if not name.endswith("k_proj.bias"):  # the softmax makes its gradient zero
                # Of OSUM's table, Shardvox has only the last rows.
                used = gradient[-len(means[name]) :]
                assert pytorch.distance(10 * means[name], used) < 1e-4, name
