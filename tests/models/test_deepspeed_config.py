import json
import tomllib
from pathlib import Path
from typing import Any

import pytest

from tests.support.harness import refused, train

SPEECH_RECIPE = {
    "train_micro_batch_size_per_gpu": 1,
    "gradient_accumulation_steps": 1,
    "steps_per_print": 100,
    "gradient_clipping": 5,
    "fp16": {"enabled": False, "auto_cast": False, "loss_scale": 0, "min_loss_scale": 1},
    "bf16": {"enabled": True, "loss_scale": 0, "hysteresis": 2},
    "zero_force_ds_cpu_optimizer": False,
    "zero_optimization": {
        "stage": 3,
        "offload_optimizer": {"device": "cpu", "pin_memory": True},
        "offload_param": {"device": "nvme"},
        "allgather_partitions": True,
        "allgather_bucket_size": 5e8,
        "reduce_bucket_size": 1e6,
        "overlap_comm": True,
        "reduce_scatter": True,
        "contiguous_gradients": True,
        "stage3_max_live_parameters": 1e9,
        "stage3_prefetch_bucket_size": "auto",
    },
}


def config_with(toy: Path, folder: Path, deepspeed: Any, more: str = "") -> Path:
    (folder / "ds.json").write_text(
        deepspeed if isinstance(deepspeed, str) else json.dumps(deepspeed)
    )
    (folder / "run.toml").write_text(f"""\
deepspeed_config = "ds.json"
model = {{ encoder = "{toy}/encoder", decoder = "{toy}/decoder", encoder_window = "exact" }}
data = {{ train = "{toy}/held.jsonl", batch_size = 5 }}
{more}
""")
    return folder / "run.toml"


def leaves(value: Any, name: str = "") -> list[str]:
    return (
        [leaf for k, v in value.items() for leaf in leaves(v, f"{name}.{k}")]
        if isinstance(value, dict)
        else [name[1:]]
    )


def test_every_key_is_accounted_for_and_the_resolved_config_stands_alone(
    toy: Path, tmp_path: Path
) -> None:
    run = train(config_with(toy, tmp_path, SPEECH_RECIPE), tmp_path / "run", "train.log_every=7")
    assert all(f"  {name} = " in run.log for name in leaves(SPEECH_RECIPE))
    assert "zero_optimization.overlap_comm = true -> no effect" in run.log
    resolved = tomllib.loads((run.folder / "config.toml").read_text())
    expected = {
        "train": {"clip_norm": 5, "precision": "bf16", "log_every": 7},
        "data": {"batch_size": 5},
        "zero": {
            "stage": 3,
            "offload_optimizer": "cpu",
            "offload_parameters": "disk",
            "bucket_elements": 10**6,
        },
    }
    assert {
        table: {key: resolved[table][key] for key in keys} for table, keys in expected.items()
    } == expected
    (tmp_path / "ds.json").unlink()
    assert train(run.folder / "config.toml", tmp_path / "again").losses == run.losses


def test_loss_scaling_and_adam_carry_over_and_no_stage_means_0(toy: Path, tmp_path: Path) -> None:
    deepspeed = {
        "fp16": {"enabled": True, "initial_scale_power": 7, "min_loss_scale": 0.01},
        "optimizer": {"type": "Adam", "params": {"lr": 0.002, "betas": "auto"}},
    }
    run = train(config_with(toy, tmp_path, deepspeed), tmp_path / "run")
    resolved = tomllib.loads((run.folder / "config.toml").read_text())
    assert (resolved["zero"]["stage"], resolved["optim"]["kind"]) == (0, "adamw")
    assert (run.column("loss_scale"), run.column("lr")) == ([128], [0.002])


def test_comments_and_last_commas_are_taken_as_deepspeed_takes_them(
    toy: Path, tmp_path: Path
) -> None:
    deepspeed = """{
      "_comment": "two cards", // it's "stage": 1,
      # "gradient_clipping": 9,
      "zero_optimization": {"stage": 2, /* or
        3 */ "offload_optimizer": {"nvme_path": "disk//a#b,]"},},
      "optimizer": {"params": {"betas": [0.8, 0.9,]}},  // the last
    }"""
    run = train(config_with(toy, tmp_path, deepspeed), tmp_path / "run", "train.max_steps=0")
    resolved = tomllib.loads((run.folder / "config.toml").read_text())
    assert (resolved["zero"]["stage"], resolved["optim"]["betas"]) == (2, [0.8, 0.9])
    assert resolved["zero"]["offload_dir"] == str(tmp_path / "disk/a#b,]")
    assert resolved["train"]["clip_norm"] != 9


@pytest.mark.parametrize(
    ("deepspeed", "more", "saying"),
    [
        ({"zero_optimization": {"stage": 2}}, "zero.stage = 3", "run.toml:4 makes it 3"),
        (
            {"zero_optimization": {"zero_quantized_weights": True}},
            "",
            "zero_optimization.zero_quantized_weights",
        ),
        ({"optimizer": {"type": "Lamb"}}, "", "optimizer.type"),
        ({"scheduler": {"type": "OneCycle"}}, "", "scheduler.type"),
        ({"gradient_cliping": 1}, "", "gradient_cliping"),
        ({"gradient_clipping": "big"}, "", "ds.json (gradient_clipping)"),
        ({"fp16": {"enabled": True}, "bf16": {"enabled": True}}, "", "bf16 is enabled too"),
        ('{"gradient_clipping": 1, "gradient_clipping": 2}', "", "is repeated"),
        ('{ /* a\nb */\n"gradient_clipping": big}', "", "at line 3"),
    ],
)
def test_what_we_lack_or_the_toml_contradicts_is_refused(
    toy: Path, tmp_path: Path, deepspeed: Any, more: str, saying: str
) -> None:
    refused("train", config_with(toy, tmp_path, deepspeed, more), saying=saying)


@pytest.mark.reference
@pytest.mark.parametrize("shape", [{}, {"warmup_type": "linear"}])
def test_a_warm_up_has_deepspeeds_rates(toy: Path, tmp_path: Path, shape: dict) -> None:
    import torch
    from deepspeed.runtime.lr_schedules import WarmupLR

    params = {"warmup_min_lr": 1e-4, "warmup_max_lr": 1e-3, "warmup_num_steps": 5, **shape}
    run = train(
        config_with(toy, tmp_path, {"scheduler": {"type": "WarmupLR", "params": params}}),
        tmp_path / "run",
        "train.max_steps=8",
    )
    theirs, rates = WarmupLR(torch.optim.SGD([torch.zeros(1)]), **params), []
    for step in range(8):
        theirs.step(step + bool(shape))  # its two shapes count from different starts
        rates += theirs.get_lr()
    assert run.column("lr") == pytest.approx(rates)
