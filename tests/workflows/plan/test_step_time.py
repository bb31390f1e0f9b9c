"""The times that `plan` estimates."""

from pathlib import Path

import pytest

from tests.support.harness import shardvox
from tests.support.plans import PARAMETERS_PER_HIDDEN_UNIT, WIDE
from tools.harness.runs import plan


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
    assert plan(toy / "full.toml", *WIDE, *words)["limited_by"] == limit


def test_a_step_on_a_slow_link_takes_as_long_as_zeros_formula_says(toy: Path) -> None:
    """At stage 2, each of two hosts sends half of the gradients and then half of the weights."""
    rate, hidden = 1e5, 500_000
    words = ["model.init=[]", f"model.projector.hidden={hidden}", "zero.stage=2"]
    found = plan(toy / "full.toml", *words, "--ranks=4", "--hosts=2", f"rates.between_hosts={rate}")
    fp32_bytes = 4 * hidden * PARAMETERS_PER_HIDDEN_UNIT
    assert found["step_seconds"] == pytest.approx(fp32_bytes / rate, rel=0.05)


def test_doctors_rates_go_into_a_config_as_they_are_printed(own_toy: Path) -> None:
    shown = shardvox("doctor", f"output_dir={own_toy}", ranks=2).stdout
    table = shown[shown.index("[rates]") :].split("\n\n")[0]
    assert {line.split()[0] for line in table.splitlines()[1:]} == {
        *("flops", "memory", "host_memory", "within_host", "latency", "disk")
    }
    config = own_toy / "full.toml"
    config.write_text(f"{config.read_text()}\n{table}\n")
    assert "They follow [rates]" in shardvox("plan", config).stdout
    assert "rough ones for a GPU" in shardvox("plan", config, "device=cuda").stdout
