"""What a GPU gets when the user sets nothing."""

import json
import shutil
import tomllib
from pathlib import Path

import pytest
from safetensors.torch import load_file, save_file

from tests.support.dry_gpu import DryGpu, needs_dry_gpu
from tests.support.harness import TIMEOUT, Run, rows_of, shardvox, train, write_manifest
from tools.harness import filler
from tools.harness.runs import mpirun

pytestmark = needs_dry_gpu
T4, H100 = 75, 90
GIB = 1 << 30
ONE_STEP = "train.max_steps=1"


@pytest.fixture
def auto_toy(toy: Path, tmp_path: Path) -> Path:
    """`toy`, with a config that leaves the precision open."""
    own = tmp_path / "toy"
    own.mkdir()
    for path in toy.iterdir():
        if path.name != "lora.toml":
            (own / path.name).symlink_to(path)
    config = (toy / "lora.toml").read_text()
    (own / "lora.toml").write_text(config.replace('precision = "fp32"\n', ""))
    return own


def stored_settings(run: Run) -> dict:
    index = run.checkpoint(run.checkpoints[-1]) / "checkpoint.json"
    return json.loads(index.read_text())["settings"]


def precision_of(run: Run) -> str:
    return stored_settings(run)["train.precision"]


@pytest.mark.parametrize(
    ("family", "sm", "expected"),
    [
        ("whisper", H100, "bf16"),
        ("whisper", T4, "fp16"),
        ("fun_asr_nano", H100, "bf16"),
        ("fun_asr_nano", T4, "fp32"),
    ],
)
def test_every_command_takes_the_narrowest_type_that_the_card_and_the_model_allow(
    gpu: DryGpu, families: dict, family: str, sm: int, expected: str
) -> None:
    config, manifest = families[family]
    run = gpu.train(config, f"data.train={manifest}", "model.freeze=[]", ONE_STEP, sm=sm)
    assert precision_of(run) == expected
    assert gpu.totals["narrow_sums"] == 0
    assert (
        json.loads(gpu.shardvox("plan", config, "--json", "model.freeze=[]", sm=sm).stdout)[
            "precision"
        ]
        == expected
    )
    for command in ("transcribe", "eval", "audit"):
        log = gpu.shardvox(command, run.final, manifest, "decode.max_tokens_per_second=0", sm=sm)
        assert f"at once, in {expected}" in log.stderr


def test_a_cpu_takes_fp32(auto_toy: Path, tmp_path: Path) -> None:
    assert precision_of(train(auto_toy / "lora.toml", tmp_path / "run", ONE_STEP)) == "fp32"


def test_bf16_is_refused_on_a_t4(gpu: DryGpu, auto_toy: Path) -> None:
    log = gpu.train(auto_toy / "lora.toml", "train.precision=bf16", sm=T4, status=2).log
    assert "train.precision = bf16 needs sm_80" in log


def test_ranks_on_unlike_cards_agree_on_a_type_that_all_have(gpu: DryGpu, auto_toy: Path) -> None:
    rank_1_has_a_t4 = 'export DRY_GPU_SM=$((OMPI_COMM_WORLD_RANK == 1 ? 75 : 90)); exec "$@"'
    launcher = [*mpirun(2, TIMEOUT), "sh", "-c", rank_1_has_a_t4, "sh"]
    run = Run(gpu.folder / "run")
    gpu.shardvox(
        "train", auto_toy / "lora.toml", f"output_dir={run.folder}", ONE_STEP, launcher=launcher
    )
    assert precision_of(run) == "fp16"


@pytest.mark.parametrize(
    ("first", "first_sm", "second", "second_sm", "expected"),
    [
        (["device=cpu"], H100, [], H100, "fp32"),
        ([], T4, [], H100, "fp16"),
        ([], H100, ["device=cpu"], H100, "bf16"),
        ([], H100, [], T4, "fp16"),
        ([], H100, ["train.precision=fp32"], H100, "fp32"),
    ],
)
def test_a_run_keeps_its_type_unless_the_card_lacks_it_or_the_user_sets_another(
    gpu: DryGpu,
    auto_toy: Path,
    first: list,
    first_sm: int,
    second: list,
    second_sm: int,
    expected: str,
) -> None:
    run = Run(gpu.folder / "run")
    words = ["train", auto_toy / "lora.toml", f"output_dir={run.folder}"]
    gpu.shardvox(*words, *first, ONE_STEP, sm=first_sm, computes=1)
    gpu.shardvox(*words, *second, "train.max_steps=2", sm=second_sm, computes=1)
    assert run.checkpoints[-1] == 2
    assert precision_of(run) == expected


def test_a_run_that_only_its_mirror_holds_keeps_its_type(gpu: DryGpu, auto_toy: Path) -> None:
    run = Run(gpu.folder / "run")
    words = ["train", auto_toy / "lora.toml", f"output_dir={run.folder}"]
    words.append(f"checkpoint.mirror=:local:{gpu.folder / 'mirror'}")
    gpu.shardvox(*words, "device=cpu", ONE_STEP)
    shutil.rmtree(run.folder)
    assert "resuming after step 1" in gpu.shardvox(*words, "train.max_steps=2").stderr
    assert precision_of(run) == "fp32"


def test_a_model_that_overflows_fp16_names_the_clip_and_writes_no_transcript(
    gpu: DryGpu, whispers: dict
) -> None:
    model = shutil.copytree(whispers["turbo"] / "model", gpu.folder / "model")
    weights = load_file(model / "model.safetensors")
    weights["model.decoder.layers.0.fc2.weight"] *= 1e5
    save_file(weights, model / "model.safetensors")
    words = ["transcribe", model, whispers["turbo"] / "1.0.wav"]
    for search in ("decode.beams=1", "decode.beams=3", "decode.timestamps=true"):
        result = gpu.shardvox(*words, search, sm=T4, computes=1, status=2)
        assert "1.0.wav is not finite; in fp16, set train.precision=fp32" in result.stderr
        assert result.stdout.strip() == ""
    assert gpu.shardvox(*words, "train.precision=fp32", sm=T4, computes=1).stdout.strip()


def test_one_rank_starts_no_nccl(gpu: DryGpu, auto_toy: Path) -> None:
    for ranks, communicators in ((1, 0), (2, 1)):
        gpu.train(auto_toy / "lora.toml", ONE_STEP, "zero.stage=3", ranks=ranks)
        assert gpu.totals["communicators"] == communicators


def test_workers_and_the_decoding_batch_are_chosen_at_each_start_unless_they_are_set(
    gpu: DryGpu, auto_toy: Path
) -> None:
    settings = [ONE_STEP, f"data.valid={auto_toy / 'held.jsonl'}", "valid.decode=true"]
    settings.append("decode.max_tokens_per_second=0")
    run = gpu.train(auto_toy / "lora.toml", *settings)
    assert stored_settings(run)["decode.batch_size"] == 256
    resolved = tomllib.loads((run.folder / "config.toml").read_text())
    assert "workers" not in resolved["data"]
    assert "batch_size" not in resolved["decode"]

    given = gpu.train(auto_toy / "lora.toml", *settings, "data.workers=1", "decode.batch_size=3")
    assert stored_settings(given)["data.workers"] == 1
    assert stored_settings(given)["decode.batch_size"] == 3


def test_a_plan_for_a_gpu_counts_the_steps_of_eight_workers(auto_toy: Path) -> None:
    def program_bytes(*settings: str) -> int:
        words = ["plan", auto_toy / "lora.toml", "--json", "device=cuda", "train.max_steps=20"]
        return json.loads(shardvox(*words, *settings).stdout)["program_bytes"]

    assert program_bytes() == program_bytes("data.workers=8") > program_bytes("data.workers=2")


@pytest.mark.reference
def test_the_decoding_batch_is_the_largest_that_the_free_memory_holds(
    gpu: DryGpu, full_size: Path
) -> None:
    """The dry GPU fails an allocation past its memory, so each of these also fits."""
    clips = write_manifest(
        gpu.folder / "clips.jsonl", rows_of(full_size.parent / "train.jsonl")[:256]
    )
    words = ["transcribe", full_size.parent / "model", clips, "decode.max_tokens_per_second=1"]

    def batch(**card: int) -> int:
        log = gpu.shardvox(*words, checks=0, **card).stderr
        return int(log.split("decoding up to ")[1].split()[0])

    assert batch() == 256
    assert 1 < batch(memory_mib=6144) < 256
    assert batch(taken_mib=81920 - 6144) == batch(memory_mib=6144)


@pytest.mark.reference
def test_audit_of_long_recordings_fits_a_t4(gpu: DryGpu, full_size: Path) -> None:
    filler.write_clips(gpu.folder, [(1100, "open the gate")], repeats=4)
    words = ["audit", full_size.parent / "model", gpu.folder / "train.jsonl"]
    log = gpu.shardvox(*words, "decode.max_repeats=2", sm=T4, memory_mib=15000, checks=0).stderr
    assert "decoding up to 1 at once" in log


def test_ranks_that_share_a_gpu_share_its_memory(gpu: DryGpu, auto_toy: Path) -> None:
    settings = [ONE_STEP, "cuda.communicator=mpi"]
    log = gpu.train(auto_toy / "lora.toml", *settings, ranks=2, count=1, memory_mib=16384).log
    assert "of 8.0 GiB" in log


@pytest.mark.parametrize(("sm", "expected"), [(T4, "fp16"), (70, "bf16")])
def test_plan_is_for_this_machines_card_unless_no_run_could_use_it(
    gpu: DryGpu, auto_toy: Path, sm: int, expected: str
) -> None:
    for size in ([], ["--memory=15GiB"]):
        plan = gpu.shardvox("plan", auto_toy / "lora.toml", "--json", *size, sm=sm).stdout
        assert json.loads(plan)["precision"] == expected


def test_the_plan_goes_by_the_memory_that_is_free(gpu: DryGpu, auto_toy: Path) -> None:
    log = gpu.train(auto_toy / "lora.toml", ONE_STEP, memory_mib=16384, taken_mib=12288).log
    assert "of 4.0 GiB" in log


def test_the_plan_counts_what_nccl_was_seen_to_take_on_eight_gpus(auto_toy: Path) -> None:
    """NVIDIA/nccl#1685 reports 1.06 GB before the first exchange, and 4.34 GB after it."""

    def libraries(ranks: int, *settings: str) -> int:
        words = ["plan", auto_toy / "lora.toml", "--json", "device=cuda", f"--ranks={ranks}"]
        return json.loads(shardvox(*words, *settings).stdout)["gpu_library_bytes"]

    assert libraries(1) == GIB
    assert 1.06e9 < libraries(8, "zero.reduce=library") < 2 * GIB
    assert 4.34e9 < libraries(8) < 5 * GIB
    assert libraries(8) < libraries(64) < libraries(8) + 2 * GIB


def test_nvrtcs_builtins_are_loaded_from_beside_it(gpu: DryGpu, auto_toy: Path) -> None:
    words = [
        "train",
        auto_toy / "lora.toml",
        f"output_dir={gpu.folder / 'run'}",
        "train.max_steps=0",
    ]
    log = gpu.shardvox(*words, launcher=["env", "LD_DEBUG=files"]).stderr
    started = [Path(line.split()[-1]) for line in log.splitlines() if "calling init:" in line]
    folders = {path.name.split(".")[0]: path.resolve().parent for path in started}
    assert folders["libnvrtc-builtins"] == folders["libnvrtc"]
