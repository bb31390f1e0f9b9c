"""The settings that train.memory and `plan --memory` choose for a size."""

from pathlib import Path

import pytest

from tests.support.harness import near, refused, shardvox, train
from tests.support.plans import USABLE_SHARE, WIDE
from tools.harness.runs import plan


@pytest.mark.reference
def test_each_budget_is_kept_with_the_same_losses_and_a_resume_chooses_again(
    toy: Path, tmp_path: Path
) -> None:
    config = toy / "full.toml"
    plain = train(config, tmp_path / "plain", *WIDE, ranks=2)
    usual = plain.summary["peak_memory_bytes"]
    tight = train(
        config,
        tmp_path / "run",
        *WIDE,
        f"train.memory={usual * 8 // 10}",
        "train.max_steps=1",
        ranks=2,
    )
    assert "train.memory chose" in tight.log
    assert tight.summary["peak_memory_bytes"] <= usual * 8 // 10
    ample = train(tight.folder / "config.toml", tight.folder, *WIDE, "train.memory=auto")
    assert "train.memory: the config is the fastest that fits" in ample.log
    assert ample.summary["peak_memory_bytes"] > usual
    assert ample.losses == near(plain.losses)


# At 1.04 the config's own estimate is within the size, but not within the share that it may use.
@pytest.mark.parametrize("share_of_usual", [0.8, 1.04])
def test_the_plan_recommends_what_train_memory_chooses(toy: Path, share_of_usual: float) -> None:
    words = [toy / "full.toml", *WIDE, "--ranks=2"]
    size = int(share_of_usual * plan(*words)["peak_memory_bytes"])
    recommended = plan(*words, f"--memory={size}")["fit"]
    assert recommended["settings"]
    assert recommended["peak_memory_bytes"] <= USABLE_SHARE * size
    assert recommended == plan(*words, f"train.memory={size}")["chosen"]


def test_a_run_with_the_recommended_settings_stays_within_the_size(
    toy: Path, tmp_path: Path
) -> None:
    config = toy / "full.toml"
    size = plan(config, *WIDE, "--ranks=2")["peak_memory_bytes"] * 8 // 10
    settings = plan(config, *WIDE, "--ranks=2", f"--memory={size}")["fit"]["settings"]
    assert train(config, tmp_path, *WIDE, *settings, ranks=2).summary["peak_memory_bytes"] <= size


def test_an_ample_size_needs_no_setting_and_a_tiny_one_has_none(toy: Path) -> None:
    words = [toy / "full.toml", *WIDE, "--ranks=2"]
    assert plan(*words, "--memory=24GiB")["fit"]["settings"] == []
    assert not plan(*words, "--memory=1MB")["fit"]["fits"]


def test_keys_that_the_user_set_stay(toy: Path) -> None:
    usual = plan(toy / "full.toml", *WIDE, "--ranks=2")["peak_memory_bytes"]
    words = [*WIDE, "--ranks=2", f"train.memory={usual * 9 // 10}"]
    held = plan(toy / "full.toml", *words, "zero.stage=0")["chosen"]
    assert held["fits"]
    assert not any(setting.startswith("zero.stage=") for setting in held["settings"])


def test_too_small_a_budget_is_refused_and_a_precision_is_only_advised(
    toy: Path, tmp_path: Path
) -> None:
    words = ["train", toy / "full.toml", f"output_dir={tmp_path}"]
    refused(*words, "train.memory=10MiB", saying="nothing fits")
    refused(*words, "train.memory=lots", saying='a size such as "24GiB"')
    on_gpu = [*WIDE, "model.projector.hidden=1000000", "device=cuda"]
    least = plan(toy / "full.toml", *on_gpu, "--memory=1MB")["fit"]["peak_memory_bytes"]
    shown = shardvox("plan", toy / "full.toml", *on_gpu, f"--memory={least * 95 // 100}").stdout
    assert "With train.precision=bf16, which changes the result a little, it would fit" in shown


def test_a_config_with_a_budget_fits_with_the_peak_of_what_that_chooses(toy: Path) -> None:
    words = [toy / "full.toml", *WIDE, "--ranks=2"]
    usual = plan(*words)["peak_memory_bytes"]
    words += [f"train.memory={usual * 8 // 10}", f"--memory={usual}"]
    found = plan(*words)
    assert found["fit"]["settings"] == []
    assert found["fit"]["peak_memory_bytes"] == found["peak_memory_bytes"] < usual
    assert shardvox("plan", *words).stdout.splitlines()[-1].startswith("The config fits in ")


def test_with_memory_to_spare_stage_3_sends_what_stage_2_does(toy: Path, tmp_path: Path) -> None:
    ways = [["zero.stage=2"], ["zero.stage=3"], ["zero.stage=3", "train.memory=auto"]]
    second, third, dialled = (
        train(toy / "lora.toml", tmp_path / str(i), "data.micro_batch_seconds=12", *way, ranks=2)
        for i, way in enumerate(ways)
    )
    sent = second.summary["bytes_sent_per_step"]
    assert third.summary["bytes_sent_per_step"] > 2 * sent
    assert dialled.summary["bytes_sent_per_step"] <= 1.05 * sent
    assert dialled.losses == near(second.losses)
