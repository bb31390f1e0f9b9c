"""`toy` against the losses and gradient norms that transformers and PEFT gave for it."""

import json
import tempfile
from pathlib import Path

from tools.bundle import agreement
from tools.bundle.inputs import toy_with_audio
from tools.bundle.layouts import Layout
from tools.harness.runs import Figures, run_shardvox

FP32 = agreement.Tolerance(loss=1e-4, norm=2e-3)
# Its learning rate is so high that rounding soon moves the norms apart.
HALF_PRECISION = agreement.Tolerance(loss=0.05, norm=1.0)


def expected_by_recipe(toy: Path) -> dict[str, Figures]:
    return dict(json.loads((toy / "expected.json").read_text()))


def agrees(layout: Layout, settings: list[str], work: Path, precision: str = "fp32") -> str:
    toy = toy_with_audio(work)
    settings = [*layout.settings, *settings, *agreement.computing_in(precision)]
    ours: Figures = {"loss": [], "grad_norm": []}
    reference: Figures = {"loss": [], "grad_norm": []}
    for recipe, expected in expected_by_recipe(toy).items():
        with tempfile.TemporaryDirectory() as out:
            run = run_shardvox(layout.launcher, toy / f"{recipe}.toml", Path(out), *settings)
        for column in ours:
            ours[column] += run[column]
            reference[column] += expected[column]
    return agreement.require_close(ours, reference, FP32 if precision == "fp32" else HALF_PRECISION)


def resumes_on_cpu(device: str, work: Path) -> str:
    """Half of the steps on this device, and the rest on the CPU."""
    toy = toy_with_audio(work)
    expected = expected_by_recipe(toy)["lora"]
    all_steps = len(expected["loss"])
    with tempfile.TemporaryDirectory() as out:
        for steps, place in ((all_steps // 2, device), (all_steps, "cpu")):
            settings = [f"device={place}", f"train.max_steps={steps}"]
            settings += agreement.computing_in("fp32")
            ours = run_shardvox([], toy / "lora.toml", Path(out), *settings)
    return agreement.require_close(ours, expected, FP32)
