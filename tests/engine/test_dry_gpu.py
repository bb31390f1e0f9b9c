"""The unmodified program with device=cuda, on the dry GPU. Every value that it computes is zero."""

import itertools
import json
import os
import subprocess
import time
import tomllib
from pathlib import Path

import pytest

from tests.support.dry_gpu import ADAPTERS, DryGpu, needs_dry_gpu
from tests.support.harness import TIMEOUT, Run, first_is_quick
from tools.bundle.layouts import AS_SEPARATE_HOSTS, layouts
from tools.harness import dry_gpu, filler
from tools.harness.runs import ROOT, mpirun

pytestmark = needs_dry_gpu
FAULT = 70
LAUNCH_SECONDS = 1e-3  # on the dry GPU's made-up clock
CPU, DISK = "zero.offload_optimizer=cpu", "zero.offload_optimizer=disk"
GROUPS = "zero.shard_ranks=2"
# Each family meets every stage, and every precision that it takes: Fun-ASR-Nano refuses fp16.
LAYOUTS = [
    ("composed", 0, "fp32", 2, []),
    ("composed", 1, "fp16", 1, [*ADAPTERS, DISK]),
    ("composed", 2, "bf16", 4, [GROUPS, "optim.moments=int8"]),
    ("composed", 3, "bf16", 2, [*ADAPTERS, 'model.freeze=["*"]', "zero.offload_parameters=disk"]),
    ("qwen3_asr", 0, "bf16", 1, [*ADAPTERS, 'model.freeze=["*"]', "model.quantize=nf4"]),
    ("qwen3_asr", 1, "fp32", 2, [CPU, "cuda.deterministic=true"]),
    ("qwen3_asr", 2, "fp16", 3, [*ADAPTERS, CPU, "decode.beams=2"]),
    ("qwen3_asr", 3, "bf16", 4, [GROUPS, "train.recompute=true", "zero.prefetch=2"]),
    ("fun_asr_nano", 0, "bf16", 1, ["zero.reduce=library"]),
    ("fun_asr_nano", 1, "bf16", 2, ["cuda.communicator=mpi", "zero.shard_ranks=1"]),
    ("fun_asr_nano", 2, "fp32", 1, [*ADAPTERS, DISK, "zero.unit_major=true"]),
    ("fun_asr_nano", 3, "bf16", 3, [CPU, "zero.offload_parameters=cpu"]),
    ("whisper", 0, "bf16", 1, [*ADAPTERS, 'model.freeze=["*"]', "model.quantize=nf4"]),
    ("whisper", 1, "fp32", 2, ["window.joined_share=1", "decode.timestamps=true"]),
    ("whisper", 2, "fp16", 1, [CPU, "decode.beams=2"]),
    ("whisper", 3, "bf16", 3, [*ADAPTERS, "train.recompute=true", "zero.offload_parameters=cpu"]),
    # These are made of the same layers, so they meet fewer.
    ("wav2vec2", 3, "bf16", 2, ADAPTERS),
    ("hubert", 0, "fp32", 1, []),
    ("wavlm", 3, "fp16", 1, ["train.recompute=true"]),
    ("voxtral", 3, "bf16", 1, ADAPTERS),
    ("qwen2_audio", 0, "bf16", 1, []),
]


@pytest.mark.parametrize(("family", "stage", "precision", "ranks", "extra"), LAYOUTS)
def test_a_run_trains_validates_decodes_and_saves_with_no_fault(
    gpu: DryGpu, families: dict, family: str, stage: int, precision: str, ranks: int, extra: list
) -> None:
    config, manifest = families[family]
    run = gpu.train(
        config,
        *(f"data.train={manifest}", f"data.valid={manifest}", "data.micro_batch_seconds=3"),
        "data.allow_overlap=true",
        *(f"zero.stage={stage}", f"train.precision={precision}", "zero.bucket_elements=40000"),
        *("device=cuda", "model.freeze=[]", "train.max_steps=3", "valid.every_epochs=0"),
        *("valid.decode=true", "decode.max_tokens_per_second=0", "checkpoint.every_steps=2"),
        *extra,
        ranks=ranks,
    )
    assert run.summary["device"] == "dry GPU"
    assert len(run.steps) == 3
    assert "valid_wer" in run.validations[0]
    assert run.checkpoints == [2, 3]
    assert (run.final / "model.json").exists()


@pytest.mark.parametrize("sm", [80, 89, 120])
def test_other_architectures_resume_and_transcribe(gpu: DryGpu, families: dict, sm: int) -> None:
    config, _ = families["qwen3_asr"]
    out = gpu.folder / "run"
    for steps in (1, 2):
        gpu.shardvox("train", config, f"output_dir={out}", f"train.max_steps={steps}", sm=sm)
    assert Run(out).column("step") == [1, 2]
    settings = ["train.precision=bf16", "decode.max_tokens_per_second=0"]
    result = gpu.shardvox("transcribe", out / "final", config.parent / "0.wav", *settings, sm=sm)
    assert "device: dry GPU" in result.stderr
    assert len(result.stdout.splitlines()) == 1


# The most launches, and the peak memory in MiB that the same step took before its ops were fused.
BUDGETS = {
    "LoRA with dropout": (1700, 4086),
    "LoRA": (1640, 4089),
    "Everything trains": (1790, 18194),
}
FEATURES_MIB = 12  # the next step's, which may or may not be in the making at the peak


@pytest.mark.parametrize("recipe", first_is_quick(filler.RECIPES))
def test_a_step_keeps_to_its_budget(full_size: Path, tmp_path: Path, recipe: str) -> None:
    settings = filler.RECIPES[recipe]
    step = dry_gpu.count_steps("shardvox", full_size, settings, 1, tmp_path, checks=True)[0]
    launches, peak_mib = BUDGETS[recipe]
    assert step["launches"] <= launches
    assert step["flop"] == pytest.approx(filler.STEP_FLOP[recipe], rel=0.001)
    assert step["peak_memory_bytes"] <= (peak_mib + FEATURES_MIB) * 2**20


@pytest.mark.parametrize(("merged", "launches"), [("true", 330), ("false", 560)])
@pytest.mark.reference
def test_a_token_keeps_to_its_budget(full_size: Path, merged: str, launches: int) -> None:
    token = dry_gpu.count_token(full_size, [f"decode.merge_adapters={merged}"])
    assert 0 < token["launches"] <= launches
    assert token["waits"] == 1


@pytest.mark.parametrize("offload", ["none", "cpu", "disk"])
def test_ranks_that_gather_for_each_token_agree_on_their_collectives(
    gpu: DryGpu, families: dict, offload: str
) -> None:
    config, manifest = families["qwen3_asr"]
    words = ["transcribe", config.parent / "model", manifest, "decode.max_tokens_per_second=1"]
    words += ["zero.stage=3", f"zero.offload_parameters={offload}", "decode.batch_size=1"]
    result = gpu.shardvox(*words, "decode.beams=2", launcher=mpirun(3, TIMEOUT))
    assert len(result.stdout.splitlines()) == len(manifest.read_text().splitlines())


# At stage 3 with no prefetch, waits alternate: a gather waits for its buffer's last user, and then
# a unit waits for the gather, which on one rank is a copy. If the schedule gains one, count again.
FIRST_LAYER_WAITS_FOR_ITS_GATHER, NEXT_GATHER_WAITS_FOR_ITS_BUFFER = 6, 7


@pytest.mark.parametrize(
    ("wait", "race"),
    [
        (FIRST_LAYER_WAITS_FOR_ITS_GATHER, "reads what a copy writes"),
        (NEXT_GATHER_WAITS_FOR_ITS_BUFFER, "a copy writes what"),
    ],
)
def test_a_missing_wait_of_the_schedule_is_a_race(
    gpu: DryGpu, families: dict, wait: int, race: str
) -> None:
    settings = ["zero.stage=3", "zero.prefetch=0", "zero.bucket_elements=100000"]
    log = gpu.train(families["qwen3_asr"][0], *settings, skip_wait=wait, status=FAULT).log
    assert "dry GPU: a race: " in log
    assert race in log


def test_gpu_checks_two_ranks_on_one_gpu_pass_for_separate_hosts(gpu: DryGpu, toy: Path) -> None:
    """The dry GPU copies NCCL's rule, so this shows the launcher and not NCCL."""
    layout = layouts("cuda", gpus=1)[1]
    words = ["train", toy / "lora.toml", f"output_dir={gpu.folder / 'run'}", *layout.settings]
    launcher = layout.launcher[: -len(AS_SEPARATE_HOSTS)]
    preload = dry_gpu.environment(gpu.last, count=1)
    result = subprocess.run([*launcher, *preload, *AS_SEPARATE_HOSTS, "shardvox", *words])
    assert result.returncode == 0
    assert Run(gpu.folder / "run").summary["ranks"] == 2


def test_an_old_driver_is_refused_and_no_gpu_is_not(gpu: DryGpu, toy: Path) -> None:
    config, steps = toy / "lora.toml", "train.max_steps=0"
    for device in ("auto", "cuda"):
        log = gpu.train(config, f"device={device}", driver=12040, status=2).log
        assert "driver is too old: it supports CUDA 12.4" in log
        assert "needs driver 580" in log
    assert "device: CPU" in gpu.train(config, steps, "device=cpu", driver=12040).log
    assert "device: CPU" in gpu.train(config, steps, driver=0).log
    assert "device: CPU" in gpu.train(config, steps, count=0).log


def test_a_gpu_older_than_a_t4_is_refused(gpu: DryGpu, toy: Path) -> None:
    log = gpu.train(toy / "lora.toml", sm=70, status=2).log
    assert "is sm_70, and Shardvox needs sm_75" in log


def test_the_kernels_are_built_for_every_architecture_in_the_manual() -> None:
    program = (ROOT / "build/bin/shardvox").read_bytes()  # ptxas leaves its flags in each image
    missing = [sm for sm in (75, 80, 90, 100, 120) if f"-arch sm_{sm} ".encode() not in program]
    assert missing == [], "an older build/ keeps its own list"


@pytest.mark.parametrize("ranks", [2, 3])
def test_an_nccl_error_is_reported_though_the_host_is_blocked_in_a_launch(
    gpu: DryGpu, toy: Path, ranks: int
) -> None:
    started = time.monotonic()
    log = gpu.train(toy / "lora.toml", "zero.stage=3", ranks=ranks, fail_collective=1, status=1).log
    assert "NCCL: remote process exited or there was a network error" in log
    assert "the dry GPU lost a peer" in log
    assert time.monotonic() - started < 120  # the watchdog alone would take 18 minutes


def test_a_failed_or_blocked_launch_and_a_full_memory_end_the_job_with_their_cause(
    gpu: DryGpu, toy: Path
) -> None:
    config = toy / "lora.toml"
    assert "launch failure" in gpu.train(config, fail_launch=1, status=1).log
    log = gpu.train(config, "train.timeout_seconds=20", block_launch=1, status=1).log
    assert "made no progress" in log
    log = gpu.train(config, memory_mib=30, status=1).log
    assert "CUDA out of memory" in log
    assert "lower data.micro_batch_seconds" in log


def test_times_are_the_devices_own_and_each_step_gets_its_own(gpu: DryGpu, toy: Path) -> None:
    trace = gpu.folder / "trace.json"
    settings = [f"train.trace={trace}", "train.trace_steps=2", "train.max_steps=6", "zero.stage=3"]
    run = gpu.train(toy / "lora.toml", *settings, "zero.bucket_elements=20000", ranks=2)
    for line, counted in list(zip(run.steps, dry_gpu.read_steps(gpu.last)))[1:]:
        # Some of a step's launches are hidden, on the stream of the collectives.
        in_launches = (line["compute_seconds"] + line["communication_seconds"]) / LAUNCH_SECONDS
        assert 0.8 * counted["launches"] < in_launches < 1.05 * counted["launches"]
        assert LAUNCH_SECONDS <= line["communication_seconds"] < line["compute_seconds"]

    events = json.loads(trace.read_text())["traceEvents"]
    spans = [event for event in events if event["ph"] == "X" and event["pid"] == 1]
    for name in ("decoder.model.layers.1", "decoder.model.layers.1, backward", "all-reduce"):
        lengths = [span["dur"] / 1e6 / LAUNCH_SECONDS for span in spans if span["name"] == name]
        assert len(lengths) == 2
        # Each is a whole number of launches, which no clock of the host would give.
        assert lengths == pytest.approx([max(1, round(length)) for length in lengths])
    computing = [span for span in spans if span["cat"] == "compute"]
    for before, after in itertools.pairwise(computing):
        assert before["ts"] + before["dur"] <= after["ts"] + 1


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
@pytest.mark.parametrize("binding", ["hwthread", "none"])
def test_a_rank_bound_to_one_core_gets_a_warning(gpu: DryGpu, toy: Path, binding: str) -> None:
    words = ["train", toy / "lora.toml", f"output_dir={gpu.folder / 'run'}", "train.max_steps=0"]
    log = gpu.shardvox(*words, "threads=1", launcher=mpirun(1, TIMEOUT, binding)).stderr
    assert ("feeds the GPU. Add `--bind-to none`" in log) == (binding != "none")


def test_training_goes_on_beside_a_checkpoint_if_host_memory_allows(gpu: DryGpu, toy: Path) -> None:
    """On the dry GPU no rank hears that the others have written, so the next save completes it."""
    settings = ["train.max_steps=5", "checkpoint.every_steps=3", "train.log_every=1"]

    def steps_before_the_save(log: str) -> int:
        return log[: log.index("saved checkpoints/step-00000003")].count("/5  loss")

    assert steps_before_the_save(gpu.train(toy / "full.toml", *settings).log) == 5
    cramped = gpu.train(toy / "full.toml", *settings, "data.batch_size=1", pinned_mib=3)
    assert "no room for a snapshot" in cramped.log
    assert steps_before_the_save(cramped.log) == 3


def test_a_share_too_small_for_a_gpu_gets_a_warning_and_the_recipe_does_not(
    gpu: DryGpu, full_size: Path
) -> None:
    def log_of(*settings: str) -> str:
        data = [f"data.{name}={full_size.parent / 'train.jsonl'}" for name in ("train", "valid")]
        data.append("data.allow_overlap=true")
        model = f"model.pretrained={full_size.parent / 'model'}"
        # The first launch fails, which spares loading the model.
        recipe = ROOT / "configs/qwen3_asr.toml"
        return gpu.train(recipe, model, *data, *settings, fail_launch=1, status=1).log

    assert "will probably wait for the host" not in log_of()
    assert "Raise data.batch_seconds" in log_of("data.batch_seconds=30")
    assert "Raise data.micro_batch_seconds" in log_of("data.micro_batch_seconds=30")


@pytest.mark.parametrize("recipe", ["qwen3_asr", "fun_asr_nano"])
def test_a_gpu_recipe_takes_its_step_at_once(recipe: str) -> None:
    data = tomllib.loads((ROOT / f"configs/{recipe}.toml").read_text())["data"]
    assert data["micro_batch_seconds"] >= data["batch_seconds"]
