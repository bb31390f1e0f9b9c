"""The mean of adapters is the nearest to the mean of their updates that their rank allows."""

from pathlib import Path

import pytest
import torch

from tests.support import pytorch
from tests.support.harness import Run, shardvox, train

STEPS = [2, 4, 6]


def trained(toy: Path, out: Path, *settings: str) -> Run:
    words = [f"data.train={toy / 'few.jsonl'}", "lora.init_from=[]", "lora.rank=3", "optim.lr=1e-2"]
    words += ["checkpoint.every_steps=2", "checkpoint.every_epochs=0", "checkpoint.keep_last=3"]
    return train(toy / "lora.toml", out, *words, *settings)


VARIANTS = {
    "plain": [],
    "pissa": ["lora.init=pissa", "lora.rslora=true"],
    "ranks per layer": ["lora.modules=[{match='v_proj', rank=101}, {match='q_proj', rank=1}]"],
    "a frozen A": ["model.freeze=encoder,decoder,*lora_A*"],
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_the_mean_is_the_truncated_svd_of_the_mean_update(
    toy: Path, tmp_path: Path, variant: str
) -> None:
    run = trained(toy, tmp_path, *VARIANTS[variant])
    shardvox("average", run.folder, "--last", "3")
    pytorch.assert_is_mean(run.folder / "average", [run.checkpoint(step) for step in STEPS])


def test_every_direction_of_a_mean_of_low_rank_trains_on(toy: Path, tmp_path: Path) -> None:
    """A rank above the layer's width leaves singular values of zero."""
    run = trained(toy, tmp_path / "first", "lora.targets=v_proj", "lora.rank=101")
    shardvox("average", run.folder, "--last", "3")
    mean = pytorch.read_model(run.folder / "average")
    words = [f"model.from={run.folder / 'average'}", "lora.init_from=[]", "train.max_steps=2"]
    after = pytorch.read_model(train(toy / "lora.toml", tmp_path / "second", *words).final)
    last = pytorch.read_model(run.final)
    downs = [name for name in mean if "lora_A" in name]
    assert downs
    for name in downs:
        assert not torch.eq(after[name], mean[name]).all(1).any()
        assert (mean[name].norm() / last[name].norm()).item() == pytest.approx(1, rel=0.2)
