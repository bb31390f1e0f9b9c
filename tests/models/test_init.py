"""Loading PyTorch's files, as data, and starting what they lack."""

import argparse
import os
import pickle
from collections import OrderedDict
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from tests.support import pytorch
from tests.support.harness import refused, train


class Runs:
    def __init__(self, path: Path) -> None:
        self.path = path

    def __reduce__(self) -> tuple:
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize("protocol", [2, 4])
def test_several_files_with_scope_map_and_excludes(
    toy: Path, tmp_path: Path, protocol: int
) -> None:
    weights = load_file(toy / "projector.safetensors")
    first = OrderedDict(
        {k.replace("projector", "module.encoder_projector"): v for k, v in weights.items()}
    )
    first["module.encoder_projector.linear1.weight"] = (
        weights["projector.linear1.weight"].T.contiguous().T
    )
    first["module.encoder_projector.linear1.bias"] = torch.nn.Parameter(
        torch.cat([torch.ones(3), weights["projector.linear1.bias"]])[3:]
    )
    first["module.encoder_projector.linear2.bias"] = torch.zeros(72)
    first["module.encoder_projector.linear2.weight"].tag = 1
    first["module.ctc.steps"] = torch.tensor(3)
    extras = {
        "args": argparse.Namespace(lr=0.1),
        "param_shapes": [{"a": torch.Size([2])}],
        "seen": {1},
        "big": 2**70,
    }
    torch.save(
        {"module": first, **extras},
        tmp_path / "mp_rank_00_model_states.pt",
        pickle_protocol=protocol,
    )
    torch.save({"model": {"bias": weights["projector.linear2.bias"].half()}}, tmp_path / "b.bin")
    mapping = "scope_map='encoder_projector,projector', excludes=['ctc']"
    files = f"""model.init=[{{path='{tmp_path}/mp_rank_00_model_states.pt', {mapping}}},
        {{path='{tmp_path}/b.bin', scope_map={{''='projector.linear2'}}}}]"""
    run = train(toy / "lora.toml", tmp_path / "run", files, "train.max_steps=0")
    assert "loaded 4 tensors" in run.log
    assert "skipped 1: ctc.steps" in run.log
    weights["projector.linear2.bias"] = weights["projector.linear2.bias"].half().float()
    torch.testing.assert_close(load_file(run.final / "model.safetensors"), weights, rtol=0, atol=0)


def test_a_file_that_asks_to_run_code_is_refused(toy: Path, tmp_path: Path) -> None:
    torch.save(
        {"state_dict": {"a": torch.ones(1)}, "extra": Runs(tmp_path / "ran")}, tmp_path / "new.pt"
    )
    (tmp_path / "bare.pt").write_bytes(pickle.dumps(Runs(tmp_path / "ran")))
    for name in ("new.pt", "bare.pt"):
        refused(
            "train",
            toy / "lora.toml",
            f"model.init={tmp_path / name}",
            saying="asks to run code (posix.mkdir)",
        )
    assert not (tmp_path / "ran").exists()
    torch.save({"a": torch.ones(1)}, tmp_path / "old.pt", _use_new_zipfile_serialization=False)
    refused("train", toy / "lora.toml", f"model.init={tmp_path / 'old.pt'}", saying="before 1.6")


@pytest.mark.parametrize(
    "kind", ["xavier_uniform", "xavier_normal", "kaiming_uniform", "kaiming_normal"]
)
def test_an_initializer_has_pytorchs_distribution(toy: Path, tmp_path: Path, kind: str) -> None:
    run = train(
        toy / "full.toml",
        tmp_path / "run",
        "model.init=[]",
        f"model.initializer={kind}",
        "train.max_steps=0",
    )
    assert "4 tensors start at random" in run.log
    weights = pytorch.read_model(run.final)
    torch.manual_seed(0)
    expected = getattr(torch.nn.init, f"{kind}_")(torch.empty(88, 240))
    shares = torch.tensor([0.02, 0.25, 0.5, 0.75, 0.98])
    assert (
        pytorch.distance(
            weights["projector.linear1.weight"].quantile(shares), expected.quantile(shares)
        )
        < 0.04
    )
    assert not weights["projector.linear1.bias"].any()
