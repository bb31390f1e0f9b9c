"""The memory that `plan` estimates, against what a run then takes."""

from pathlib import Path

import pytest

from tests.support.families import FAMILIES
from tests.support.harness import Run, first_is_quick, rows_of, shardvox, train, write_manifest
from tests.support.plans import PARAMETERS_PER_HIDDEN_UNIT, WIDE, assert_estimate_holds
from tools.harness import dry_gpu
from tools.harness.runs import plan, run_quietly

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


def cpu_peaks(out: Path, config: str | Path, *settings: str) -> tuple[int, int]:
    """The planned one, and the measured one."""
    run = train(Path(config), out, *settings, "device=cpu")
    planned = plan(Path(config), *settings, "device=cpu")
    return planned["peak_memory_bytes"], run.summary["peak_memory_bytes"]


def test_the_plan_follows_the_zero_formulas_to_1024_ranks(toy: Path) -> None:
    wide = ["model.init=[]", "model.projector.hidden=500000", "device=cuda", "train.precision=bf16"]
    stages = plan(toy / "full.toml", *wide, "--ranks=1024")["stages"]
    count = 500000 * PARAMETERS_PER_HIDDEN_UNIT
    for stage, found in enumerate(stages):
        parts = {"parameters": (2, 3), "gradients": (4, 2), "optimizer": (12, 1)}
        expected = {
            kind: size * count / (1024 if stage >= first else 1)
            for kind, (size, first) in parts.items()
        }
        assert found["state_bytes"] == pytest.approx(expected, rel=0.02)
    assert "sent per step" in shardvox("plan", toy / "full.toml").stdout


def test_the_plan_counts_the_buckets_that_are_in_flight_between_rounds(toy: Path) -> None:
    words = ["zero.stage=3", "--ranks=2", "model.init=[]", "model.projector.hidden=60000"]
    several = plan(toy / "lora.toml", *words, "data.micro_batch_seconds=1")
    assert several["buffer_bytes"] > plan(toy / "lora.toml", *words)["buffer_bytes"]


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_the_plan_counts_the_program_itself(toy: Path, tmp_path: Path, precision: str) -> None:
    """Nearly all of this peak is libraries, whose size depends a little on the CPU."""
    settings = [f"train.precision={precision}", "train.max_steps=2"]
    assert_estimate_holds(*cpu_peaks(tmp_path, toy / "lora.toml", *settings))


@pytest.mark.parametrize("trained", TRAINED)
def test_on_a_cpu_a_larger_batch_takes_as_much_more_as_was_planned(
    run_config: list[str], tmp_path: Path, trained: str
) -> None:
    """Libraries are much of each peak, and none of the difference."""
    (planned_few, taken_few), (planned_many, taken_many) = (
        cpu_peaks(tmp_path / str(clips), *run_config, *TRAINED[trained], f"data.batch_size={clips}")
        for clips in (FEW, MANY)
    )
    assert_estimate_holds(planned_many, taken_many)
    assert_estimate_holds(planned_many - planned_few, taken_many - taken_few)


def test_a_validation_that_is_heavier_than_training_is_planned_for(
    toy: Path, tmp_path: Path
) -> None:
    rows = rows_of(toy / "train.jsonl")
    shortest = min(rows, key=lambda row: len(row["target"]))
    manifest = write_manifest(tmp_path / "short.jsonl", [shortest])
    words = [*WIDE, f"data.train={manifest}", f"data.valid={toy / 'few.jsonl'}"]
    assert_estimate_holds(*cpu_peaks(tmp_path / "run", toy / "full.toml", *words))
    validated, alone = plan(toy / "full.toml", *words), plan(toy / "full.toml", *words[:-1])
    assert validated["activation_bytes"] > 2 * alone["activation_bytes"]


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
        return plan(*words)["peak_memory_bytes"], run.summary["peak_memory_bytes"]

    (planned_few, taken_few), (planned_many, taken_many) = peaks(FEW), peaks(MANY)
    assert_estimate_holds(planned_many - planned_few, taken_many - taken_few, at_most=1.1)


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
    assert_estimate_holds(*cpu_peaks(tmp_path / "run", *words))
    planned = plan(*words)
    assert planned["decoding_bytes"] > planned["activation_bytes"]
