"""Whole runs with device=cuda on the dry GPU as it computes, against the same on the CPU."""

from collections.abc import Callable
from pathlib import Path

import pytest

from tests.support.dry_gpu import ADAPTERS, DryGpu, needs_dry_gpu
from tests.support.harness import (
    TIMEOUT,
    Run,
    first_is_quick,
    near,
    rows_of,
    shardvox,
    train,
    write_manifest,
)
from tools.harness.runs import mpirun

pytestmark = needs_dry_gpu
T4, H100 = 75, 90
FAMILIES = [
    *("whisper", "qwen3_asr", "fun_asr_nano", "voxtral", "qwen2_audio"),
    *("composed", "wav2vec2", "hubert", "wavlm"),
]
STEPS = 3
# Of a loss, and of a gradient's norm as a share. In 16 bits they are a few units in the last place.
TOLERANCES = {"fp32": (1e-4, 1e-3), "fp16": (0.01, 0.02), "bf16": (0.05, 0.1)}
Recipe = Callable[[str], tuple[Path, list[str]]]


@pytest.fixture
def recipe(families: dict, tmp_path: Path) -> Recipe:
    """A family's config, and settings that train everything and adapters on three short clips."""

    def of(family: str) -> tuple[Path, list[str]]:
        config, manifest = families[family]
        clips = write_manifest(tmp_path / "clips.jsonl", rows_of(manifest)[:3])
        settings = [f"data.train={clips}", "data.batch_size=3", f"train.max_steps={STEPS}"]
        settings += ["model.freeze=[]", *ADAPTERS, "optim.lr=1e-3", "optim.eps=1e-5"]
        return config, [*settings, "fp16.initial_scale_power=8", "train.precision=fp32"]

    return of


def assert_follows(run: Run, exact: Run, precision: str = "fp32") -> None:
    loss_tolerance, norm_tolerance = TOLERANCES[precision]
    assert run.summary["device"] == "dry GPU"
    assert run.losses == near(exact.losses, loss_tolerance)
    assert run.column("grad_norm") == pytest.approx(exact.column("grad_norm"), rel=norm_tolerance)


@pytest.mark.parametrize("family", first_is_quick(FAMILIES))
def test_every_family_has_the_cpus_losses_in_each_type_on_a_t4_and_an_h100(
    gpu: DryGpu, recipe: Recipe, family: str
) -> None:
    config, settings = recipe(family)
    exact = train(config, gpu.folder / "cpu", *settings, "device=cpu")
    cases = [(H100, "fp32"), (H100, "bf16"), (H100, "fp16"), (T4, "fp32"), (T4, "fp16")]
    for sm, precision in cases:
        if (family, precision) == ("fun_asr_nano", "fp16"):
            continue  # it is refused
        run = gpu.train(config, *settings, f"train.precision={precision}", sm=sm, computes=1)
        assert_follows(run, exact, precision)


@pytest.mark.parametrize("family", first_is_quick(FAMILIES))
def test_greedy_and_beam_transcripts_are_the_cpus(gpu: DryGpu, recipe: Recipe, family: str) -> None:
    config, settings = recipe(family)
    model = train(config, gpu.folder / "cpu", *settings, "device=cpu").final
    words = ["transcribe", model, gpu.folder / "clips.jsonl", "train.precision=fp32"]
    words += ["decode.max_tokens_per_second=2", "decode.merge_adapters=false"]
    for beams in (1, 3):
        expected = shardvox(*words, f"decode.beams={beams}", "device=cpu").stdout
        assert expected.strip()
        for sm in (H100, T4):
            heard = gpu.shardvox(*words, f"decode.beams={beams}", "device=cuda", sm=sm, computes=1)
            assert heard.stdout == expected


@pytest.mark.parametrize("setting", ["decode.timestamps=true", "decode.batch_size=2"])
def test_whisper_finds_its_language_and_times_as_on_the_cpu(
    gpu: DryGpu, whispers: dict, setting: str
) -> None:
    folder = whispers["turbo"]
    clips = write_manifest(gpu.folder / "clips.jsonl", rows_of(folder / "clips.jsonl")[:3])
    words = ["transcribe", folder / "model", clips, "train.precision=fp32", setting]
    words.append("decode.max_tokens_per_second=2")
    expected = shardvox(*words, "device=cpu").stdout
    assert gpu.shardvox(*words, "device=cuda", computes=1).stdout == expected


SMALL_PIECES = ["zero.bucket_elements=40000", "data.micro_batch_seconds=3"]


@pytest.mark.parametrize(
    ("stage", "sm"), first_is_quick((stage, sm) for stage in (3, 2, 1, 0) for sm in (H100, T4))
)
def test_every_stage_has_the_cpus_losses_on_one_and_three_ranks_with_either_reduction(
    gpu: DryGpu, recipe: Recipe, stage: int, sm: int
) -> None:
    config, settings = recipe("qwen3_asr")
    exact = train(config, gpu.folder / "cpu", *settings, "device=cpu")
    narrow = "bf16" if sm == H100 else "fp16"
    cases = [(1, "auto", "fp32"), (3, "library", "fp32"), (3, "all_to_all", "fp32")]
    for ranks, reduce, precision in [*cases, (3, "auto", narrow)]:
        layout = [f"zero.stage={stage}", f"zero.reduce={reduce}", f"train.precision={precision}"]
        run = gpu.train(config, *settings, *SMALL_PIECES, *layout, ranks=ranks, sm=sm, computes=1)
        assert_follows(run, exact, precision)


FROZEN = 'model.freeze=["*"]'
SAVINGS = {
    "offload": ["zero.offload_optimizer=cpu", "zero.offload_parameters=cpu"],
    "disk": ["zero.offload_optimizer=disk", "zero.offload_parameters=disk", "zero.unit_major=true"],
    "nf4": [FROZEN, "model.quantize=nf4", "train.recompute=true"],
    "int8": [FROZEN, "model.quantize=int8", "optim.moments=int8"],
}


@pytest.mark.parametrize(
    ("saving", "sm"), first_is_quick((saving, sm) for saving in SAVINGS for sm in (H100, T4))
)
def test_offload_and_quantisation_give_the_cpus_losses(
    gpu: DryGpu, recipe: Recipe, saving: str, sm: int
) -> None:
    config, settings = recipe("qwen3_asr")
    settings += ["zero.stage=3", *SMALL_PIECES, *SAVINGS[saving]]
    exact = train(config, gpu.folder / "cpu", *settings, "device=cpu")
    for ranks in (1, 3):
        assert_follows(gpu.train(config, *settings, ranks=ranks, sm=sm, computes=1), exact)


@pytest.mark.parametrize(("sm", "ranks"), first_is_quick([(T4, 3), (T4, 1), (H100, 3), (H100, 1)]))
def test_fp16_skips_the_steps_that_the_cpu_skips(
    gpu: DryGpu, recipe: Recipe, sm: int, ranks: int
) -> None:
    config, settings = recipe("qwen3_asr")
    settings += ["train.precision=fp16", "fp16.initial_scale_power=21", "fp16.hysteresis=1"]
    settings += ["zero.reduce_in_fp32=true", "train.max_steps=5"]
    exact = train(config, gpu.folder / "cpu", *settings, "device=cpu")
    run = gpu.train(config, *settings, ranks=ranks, sm=sm, computes=1)
    skipped = [bool(step.get("skipped")) for step in run.steps]
    assert skipped[0]
    assert not skipped[-1]
    assert run.column("loss_scale") == exact.column("loss_scale")
    assert run.losses == near(exact.losses, TOLERANCES["fp16"][0])


@pytest.mark.parametrize("sm", first_is_quick([H100, T4]))
def test_a_run_resumes_on_other_ranks_from_a_snapshot_and_validates_as_on_the_cpu(
    gpu: DryGpu, recipe: Recipe, sm: int
) -> None:
    config, settings = recipe("qwen3_asr")
    settings += [
        f"data.valid={gpu.folder / 'clips.jsonl'}",
        "valid.decode=true",
        "data.allow_overlap=true",
    ]
    settings += ["decode.max_tokens_per_second=1", "valid.every_epochs=0", "train.max_steps=5"]
    exact = train(config, gpu.folder / "cpu", *settings, "device=cpu")
    saves = ["checkpoint.every_steps=2", "checkpoint.keep_last=3", "zero.stage=3"]
    first = gpu.train(config, *settings, *saves, ranks=3, sm=sm, computes=1)
    assert_follows(first, exact)

    out = gpu.folder / "resumed"
    words = ["train", config, f"output_dir={out}", f"checkpoint.resume_from={first.checkpoint(2)}"]
    gpu.shardvox(*words, *settings, launcher=mpirun(2, TIMEOUT), sm=sm, computes=1)
    resumed = Run(out)
    assert resumed.losses == near(exact.losses[2:])
    for name in ("valid_loss", "valid_wer", "valid_cer"):
        assert [resumed.validations[-1][name]] == near([exact.validations[-1][name]])
