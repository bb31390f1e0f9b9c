"""Checkpoints that DeepSpeed itself wrote."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.harness import refused, train
from tools.bench.runs import torchrun

pytestmark = pytest.mark.reference
SAVE = """
import sys, deepspeed, torch
from safetensors.torch import load_file
for stage in (2, 3):
    layers = {"linear1": torch.nn.Linear(240, 88), "linear2": torch.nn.Linear(88, 72)}
    model = torch.nn.ModuleDict({"projector": torch.nn.ModuleDict(layers)})
    model.load_state_dict(load_file(sys.argv[1]))
    config = {"train_batch_size": 1, "zero_optimization": {"stage": stage}}
    optimizer = torch.optim.AdamW(model.parameters())
    engine = deepspeed.initialize(model=model, optimizer=optimizer, config=config)[0]
    engine.save_checkpoint(".", tag=str(stage))
"""


def test_stage_2_model_states_load_and_stage_3_shards_are_refused(
    toy: Path, tmp_path: Path
) -> None:
    (tmp_path / "save.py").write_text(SAVE)
    words = [*torchrun(1), "save.py", toy / "projector.safetensors"]
    env = {
        **os.environ,
        "GLOO_SOCKET_IFNAME": "lo",
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
    }
    subprocess.run(words, cwd=tmp_path, check=True, timeout=300, env=env)
    loaded = train(
        toy / "lora.toml", tmp_path / "a", f"model.init={tmp_path / '2/mp_rank_00_model_states.pt'}"
    )
    assert loaded.losses == train(toy / "lora.toml", tmp_path / "b").losses
    shards = list(tmp_path.glob("3/*.pt"))
    assert len(shards) == 2
    for shard in shards:
        refused("train", toy / "lora.toml", f"model.init={shard}", saying="zero_to_fp32")
