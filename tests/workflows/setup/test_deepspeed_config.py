import json
import tomllib
from pathlib import Path
from typing import Any

import pytest

from tests.conftest import made_once
from tests.support.harness import refused, train
from tools.harness.runs import ROOT, peer_environment, run_quietly, torchrun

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


def scheduled(kind: str, lr: Any = 2e-6, **params: Any) -> dict:
    optimizer = {"type": "AdamW", "params": {} if lr is None else {"lr": lr}}
    return {"optimizer": optimizer, "scheduler": {"type": kind, "params": params}}


@pytest.mark.parametrize(
    ("deepspeed", "saying"),
    [
        (scheduled("WarmupDecayLR", None, total_num_steps=4), "no learning rate to rise to"),
        (scheduled("WarmupLR", None), "no learning rate to rise to"),
        (scheduled("WarmupLR", warmup_max_lr=[1e-3, 1e-4]), "optim.groups"),
        (scheduled("WarmupLR", warmup_min_lr=1e-3), "above the peak"),
        (scheduled("WarmupLR", warmup_type="Linear"), "warmup_type"),
        (scheduled("WarmupLR", total_num_steps=4), "has no such parameter"),
        (scheduled("WarmupCosineLR", warmup_max_lr=1e-3), "has no such parameter"),
        (scheduled("WarmupLR", last_batch_iteration=-2), "last_batch_iteration"),
    ],
)
def test_a_schedule_that_we_cannot_follow_is_refused(
    toy: Path, tmp_path: Path, deepspeed: dict, saying: str
) -> None:
    refused("train", config_with(toy, tmp_path, deepspeed), saying=saying)


@pytest.mark.parametrize(
    ("lr", "more", "shares"),
    [
        (2e-6, "", [0, 0, 1, 1, 2 / 3]),
        (None, "optim.lr = 2e-6\ntrain.epochs = 8", [0, 0, 1, 1, 2 / 3, 1 / 3, 0, 0]),
    ],
)
def test_a_decay_with_no_peak_of_its_own_rises_to_the_users_rate(
    toy: Path, tmp_path: Path, lr: float | None, more: str, shares: list[float]
) -> None:
    deepspeed = scheduled("WarmupDecayLR", lr, warmup_num_steps=2, total_num_steps=5)
    run = train(config_with(toy, tmp_path, deepspeed, more), tmp_path / "run")
    assert [rate / 2e-6 for rate in run.column("lr")] == pytest.approx(shares)


STEPS = 11
LOWEST_AND_PEAK = {"warmup_min_lr": 1e-4, "warmup_max_lr": 1e-3}
SCHEDULES = [
    *(
        scheduled(kind, warmup_type=shape, warmup_num_steps=warmup, **params)
        for shape in ("log", "linear")
        for kind, warmup, params in [
            ("WarmupLR", 5, LOWEST_AND_PEAK),
            ("WarmupLR", 1, {}),
            ("WarmupDecayLR", 3, {"total_num_steps": 7, **LOWEST_AND_PEAK}),
            ("WarmupDecayLR", 1, {"total_num_steps": 23, "warmup_max_lr": [1e-3]}),
            ("WarmupCosineLR", 3, {"total_num_steps": 7, "warmup_min_ratio": 0.25}),
            ("WarmupCosineLR", 1, {"total_num_steps": 23, "cos_min_ratio": 0.125}),
        ]
    ),
    scheduled("WarmupLR", warmup_min_lr=[1e-6], last_batch_iteration=-1),
    scheduled("WarmupLR", warmup_num_steps=7, last_batch_iteration=0),
    scheduled("WarmupDecayLR", warmup_num_steps=5, total_num_steps=5, **LOWEST_AND_PEAK),
    scheduled("WarmupCosineLR", warmup_num_steps=5, total_num_steps=3),
    scheduled("WarmupCosineLR", warmup_num_steps=5, total_num_steps=13, last_batch_iteration=2),
    scheduled(
        "WarmupDecayLR",
        warmup_num_steps=5,
        total_num_steps=13,
        last_batch_iteration=2,
        **LOWEST_AND_PEAK,
    ),
    # What transformers' Trainer makes of "auto", in the last test.
    scheduled("WarmupDecayLR", warmup_max_lr=2e-6, warmup_num_steps=3, total_num_steps=STEPS),
]


@pytest.fixture(scope="module")
def deepspeeds_rates(tmp_path_factory: pytest.TempPathFactory) -> list[list[float]]:
    """Those that its engine steps with, for each of SCHEDULES."""

    def make(folder: Path) -> None:
        (file := folder / "rates.json").write_text(json.dumps(SCHEDULES))
        words = [*torchrun(1), "-m", "tests.support.deepspeed_rates", str(file), str(STEPS)]
        run_quietly(words, {**peer_environment(), "PYTHONPATH": str(ROOT)})

    return json.loads((made_once(tmp_path_factory, "rates", make) / "rates.json").read_text())


@pytest.mark.reference
@pytest.mark.parametrize("index", range(len(SCHEDULES) - 1))
def test_each_step_has_the_rate_of_deepspeeds_engine(
    toy: Path, tmp_path: Path, deepspeeds_rates: list[list[float]], index: int
) -> None:
    # A run must outlast its warm-up unless it is cut short, and DeepSpeed's default is 1,000 steps.
    config = config_with(toy, tmp_path, SCHEDULES[index], "train.epochs = 2000")
    run = train(config, tmp_path / "run", f"train.max_steps={STEPS}")
    assert run.column("lr") == pytest.approx(deepspeeds_rates[index], rel=1e-9, abs=1e-18)


@pytest.mark.reference
def test_auto_takes_the_runs_own_rate_warm_up_and_length(
    toy: Path, tmp_path: Path, deepspeeds_rates: list[list[float]]
) -> None:
    names = ("warmup_min_lr", "warmup_max_lr", "warmup_num_steps", "total_num_steps")
    deepspeed = scheduled("WarmupDecayLR", "auto", **dict.fromkeys(names, "auto"))
    more = f"optim.lr = 2e-6\nschedule.warmup_share = 0.25\ntrain.epochs = {STEPS}"
    run = train(config_with(toy, tmp_path, deepspeed, more), tmp_path / "run")
    assert run.column("lr") == pytest.approx(deepspeeds_rates[-1], rel=1e-9, abs=1e-18)
