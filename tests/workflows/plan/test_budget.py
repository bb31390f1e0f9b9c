"""train.memory, and the times that `plan` estimates."""

from pathlib import Path

import pytest

from tests.support.harness import near, refused, rows_of, shardvox, train, write_manifest
from tools.harness.runs import plan

# A projector so wide that its state and activations outweigh the program.
WIDE = ["model.init=[]", "model.projector.hidden=40000", "data.batch_size=16", "train.max_steps=2"]
WIDE += ["optim.lr=1e-4"]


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


def test_keys_that_the_user_set_stay(toy: Path) -> None:
    usual = plan(toy / "full.toml", *WIDE, "--ranks=2")["peak_memory_bytes"]
    words = [*WIDE, "--ranks=2", f"train.memory={usual * 9 // 10}"]
    held = plan(toy / "full.toml", *words, "zero.stage=0")["chosen"]
    assert held["fits"]
    assert not any(setting.startswith("zero.stage=") for setting in held["settings"])


def test_a_validation_that_is_heavier_than_training_is_planned_for(
    toy: Path, tmp_path: Path
) -> None:
    rows = rows_of(toy / "train.jsonl")
    shortest = min(rows, key=lambda row: len(row["target"]))
    manifest = write_manifest(tmp_path / "short.jsonl", [shortest])
    words = [*WIDE, f"data.train={manifest}", f"data.valid={toy / 'few.jsonl'}"]
    peak = train(toy / "full.toml", tmp_path / "run", *words).summary["peak_memory_bytes"]
    found = plan(toy / "full.toml", *words)
    assert found["peak_memory_bytes"] == pytest.approx(peak, rel=0.2)
    assert found["activation_bytes"] > 2 * plan(toy / "full.toml", *words[:-1])["activation_bytes"]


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


@pytest.mark.parametrize(
    ("words", "limit"),
    [
        (["--ranks=1"], "compute"),
        (["--ranks=4", "--hosts=2", "rates.between_hosts=1e6"], "the network"),
        (["--ranks=4", "rates.within_host=1e6"], "the links within a host"),
        (["device=cuda", "zero.offload_optimizer=cpu", "rates.host_memory=1e6"], "offload"),
    ],
)
def test_the_plan_names_what_limits_a_step(toy: Path, words: list[str], limit: str) -> None:
    found = plan(toy / "full.toml", *WIDE, *words)
    assert found["limited_by"] == limit
    assert found["run_seconds"] == pytest.approx(2 * found["step_seconds"])


def test_a_step_on_a_slow_link_takes_as_long_as_its_bytes_do(toy: Path) -> None:
    rate = 1e5
    found = plan(toy / "full.toml", "--ranks=4", "--hosts=2", f"rates.between_hosts={rate}")
    by_a_host = 2 * found["bytes_between_hosts_per_step"]
    assert found["step_seconds"] == pytest.approx(by_a_host / rate, rel=0.05)


def test_doctors_rates_go_into_a_config_as_they_are_printed(own_toy: Path) -> None:
    shown = shardvox("doctor", f"output_dir={own_toy}", ranks=2).stdout
    table = shown[shown.index("[rates]") :].split("\n\n")[0]
    assert {line.split()[0] for line in table.splitlines()[1:]} == {
        *("flops", "memory", "host_memory", "within_host", "latency", "disk")
    }
    config = own_toy / "full.toml"
    config.write_text(f"{config.read_text()}\n{table}\n")
    assert "They follow [rates]" in shardvox("plan", config).stdout
    assert "no GPU has checked" in shardvox("plan", config, "device=cuda").stdout
