"""The activations that `plan` measures, against what a run then takes."""

import json
from pathlib import Path

import pytest

from tests.support.families import FAMILIES
from tests.support.harness import Run, first_is_quick, rows_of, shardvox, train, write_manifest
from tools.harness import dry_gpu
from tools.harness.runs import run_quietly

TRAINED = {"adapters": ["lora.rank=4", "lora.dropout=0.1"], "everything": ["model.freeze=[]"]}
FEW, MANY = 4, 20  # clips of 30 s in the batch


@pytest.fixture(params=first_is_quick([*FAMILIES, "composed", "turbo"]))
def run_config(
    request: pytest.FixtureRequest, toy: Path, speech_llms: dict, whispers: dict, tmp_path: Path
) -> list[str]:
    """A config, and the settings for one step on long clips."""
    longest = rows_of(speech_llms["qwen3_asr"] / "clips.jsonl")[-1]
    manifest = write_manifest(tmp_path / "long.jsonl", [longest] * MANY)
    composed = request.param == "composed"
    config = (
        toy / "full.toml" if composed else {**speech_llms, **whispers}[request.param] / "run.toml"
    )
    return [str(config), f"data.train={manifest}", "data.workers=1", "train.max_steps=1"]


def planned(words: list[str]) -> dict:
    return json.loads(shardvox("plan", "--json", *words).stdout)


@pytest.mark.parametrize("trained", TRAINED)
def test_on_a_cpu_the_planned_peak_is_the_processs(
    run_config: list[str], tmp_path: Path, trained: str
) -> None:
    words = [*run_config, *TRAINED[trained], f"data.batch_size={MANY}", "device=cpu"]
    peak = train(Path(words[0]), tmp_path / "run", *words[1:]).summary["peak_memory_bytes"]
    assert planned(words)["peak_memory_bytes"] == pytest.approx(peak, rel=0.2)


@pytest.mark.skipif(not dry_gpu.LIBRARY.exists(), reason="built without CUDA")
@pytest.mark.parametrize(
    "setting", ["train.recompute=false", "train.recompute=true", "train.precision=fp32"]
)
def test_on_the_dry_gpu_a_larger_batch_takes_as_much_more_as_was_planned(
    run_config: list[str], tmp_path: Path, setting: str
) -> None:
    def peaks(clips: int) -> tuple[int, int]:
        words = [*run_config, *TRAINED["everything"]]
        words += [f"data.batch_size={clips}", "device=cuda", "train.precision=bf16", setting]
        run = Run(tmp_path / f"run-{clips}")
        preload = dry_gpu.environment(tmp_path / f"gpu-{clips}")
        run_quietly([*preload, "shardvox", "train", *words, f"output_dir={run.folder}"])
        return planned(words)["peak_memory_bytes"], run.summary["peak_memory_bytes"]

    (planned_few, taken_few), (planned_many, taken_many) = peaks(FEW), peaks(MANY)
    assert planned_many - planned_few == pytest.approx(taken_many - taken_few, rel=0.1)


@pytest.mark.parametrize("beams", [1, 8])
def test_decoding_takes_what_was_planned(run_config: list[str], tmp_path: Path, beams: int) -> None:
    """With a step so small that validation sets the peak."""
    manifest = run_config[1].removeprefix("data.train=")
    words = [
        *run_config,
        *TRAINED["adapters"],
        "data.batch_size=1",
        f"data.valid={manifest}",
        "data.allow_overlap=true",
    ]
    words += ["valid.decode=true", "valid.at_start=false", f"decode.beams={beams}"]
    words += ["decode.max_tokens_per_second=3", "decode.batch_size=20", "device=cpu"]
    peak = train(Path(words[0]), tmp_path / "run", *words[1:]).summary["peak_memory_bytes"]
    plan = planned(words)
    assert plan["decoding_bytes"] > plan["activation_bytes"]
    assert plan["peak_memory_bytes"] == pytest.approx(peak, rel=0.2)
