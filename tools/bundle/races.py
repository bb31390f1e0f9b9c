"""Shardvox's speed on one device, and its races against Transformers + PEFT on the same batches."""

import importlib.util
import json
import math
import os
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from tools.bundle.agreement import computing_in
from tools.bundle.inputs import model_with_weights
from tools.bundle.node import Node, share_of_peak
from tools.bundle.verdicts import NotRun, if_it_fits, require
from tools.harness import filler
from tools.harness.race import LEARNING_RATE, WHISPER_LORA_RANK, Workload
from tools.harness.runs import Figures, first_steps, plan, run_quietly

MOST_WORKERS = 8
MOST_FP16_OVERFLOWS = 3  # a dynamic loss scale skips a step now and then
FIRST_LOSS_TOLERANCE = 0.02  # relative
# Qwen3-ASR's step has about the 240 s of its recipe, and Whisper's has its recipe's 16 clips.
QWEN3_BATCH_SIZE, WHISPER_BATCH_SIZE = 24, 16
CPU_WORKLOAD = Workload(
    batch_size=2, warm_up_steps=1, timed_steps=3, shortest_seconds=1, longest_seconds=4
)
WHISPER_RECIPE = (
    'model.freeze=["*"]',
    f"lora.rank={WHISPER_LORA_RANK}",
    "lora.targets=all-linear,encoder.all-linear",
    "data.language=en",
)
# Epochs to spare keep the timed steps clear of the last ones, in which Whisper pads more clips.
CONFIG = f"""\
model.pretrained = "model"
data = {{ train = "train.jsonl", shuffle = false }}
optim.lr = {LEARNING_RATE}
train.epochs = 5
"""


@dataclass(frozen=True)
class Variant:
    """One way in which Shardvox runs a race."""

    name: str
    settings: tuple[str, ...] = ()
    like_for_like: bool = True  # it computes what the peer does


@dataclass(frozen=True)
class Race:
    model: str  # one of tools.harness.weightless.MODELS
    recipe: str
    settings: tuple[str, ...]
    workload: Workload
    peer: tuple[str, ...]  # its module, and any arguments after the folder
    transformers_model: str  # the package of transformers.models that the peer needs
    variants: tuple[Variant, ...]

    @property
    def name(self) -> str:
        return f"{self.model}, {self.recipe}"


def gpu_workload(batch_size: int) -> Workload:
    return Workload(
        batch_size, warm_up_steps=8, timed_steps=40, shortest_seconds=2, longest_seconds=16
    )


def qwen3_race(node: Node, recipe: str) -> Race:
    return Race(
        model="Qwen3-ASR-0.6B" if node.gpus else "small-qwen3-asr",
        recipe=recipe,
        settings=tuple(filler.RECIPES[recipe]),
        workload=gpu_workload(QWEN3_BATCH_SIZE) if node.gpus else CPU_WORKLOAD,
        peer=("tools.peers.peer_qwen3_asr", recipe),
        transformers_model="qwen3_asr",
        variants=(Variant("varied clips"),),
    )


def whisper_race(node: Node) -> Race:
    return Race(
        model="whisper-large-v3" if node.gpus else "small-whisper",
        recipe="LoRA",
        settings=WHISPER_RECIPE,
        workload=gpu_workload(WHISPER_BATCH_SIZE) if node.gpus else CPU_WORKLOAD,
        peer=("tools.peers.peer_whisper_race",),
        transformers_model="whisper",
        variants=(
            Variant("whole 30 s windows", ("window.whole_share=1", "window.joined_share=0")),
            Variant("Shardvox's default windows", like_for_like=False),
        ),
    )


def workers() -> int:
    """For loading, on either side. One core is left to the thread that trains."""
    return max(1, min(MOST_WORKERS, len(os.sched_getaffinity(0)) - 1))


def write_inputs(race: Race, work: Path) -> Path:
    """Beside the model, once for all of its races. Returns the config."""
    config = model_with_weights(race.model, work).with_name("race.toml")
    if not config.exists():
        filler.write_clips(config.parent, race.workload.clips())
        config.write_text(CONFIG)
    return config


def steps_file(race: Race, variant: Variant, work: Path) -> Path:
    """Each check is a process of its own, so the race finds Shardvox's steps here."""
    return work / f"{race.name}, {variant.name}.json"


def timed_flop(workload: Workload, config: Path, settings: list[str]) -> float:
    """`plan` scales its count from a sample of the steps, so it is given them all as one."""
    rows = config.with_name("train.jsonl").read_text().splitlines(keepends=True)
    timed = rows[workload.warm_up_steps * workload.batch_size :]
    manifest = config.with_name("timed.jsonl")
    manifest.write_text("".join(timed))
    one_step = [f"data.train={manifest}", f"data.batch_size={len(timed)}", "train.max_steps=1"]
    return float(plan(config, *settings, *one_step)["flop_per_step"])


@if_it_fits()
def our_speed(race: Race, variant: Variant, node: Node, work: Path) -> str:
    workload, precision = race.workload, node.half_precision
    config = write_inputs(race, work)
    settings = [*race.settings, *variant.settings, f"device={node.device}"]
    settings += computing_in(precision)
    loading = [f"data.batch_size={workload.batch_size}", f"data.workers={workers()}"]
    with tempfile.TemporaryDirectory(dir=work) as out:
        steps = first_steps(["shardvox"], config, Path(out), settings + loading, workload.steps)
    skipped = sum(bool(step.get("skipped")) for step in steps)
    most_skipped = MOST_FP16_OVERFLOWS if precision == "fp16" else 0
    require(skipped <= most_skipped, f"{skipped} steps were not finite")
    steps_file(race, variant, work).write_text(json.dumps(steps))

    speed = f"{workload.audio_per_second(steps):.0f} audio s/s in {precision}"
    if not variant.like_for_like:
        return speed  # each step draws its own windows, so `plan` cannot count these steps' FLOP
    rate = timed_flop(workload, config, settings) / workload.timed_total(steps, "step_seconds")
    if not node.gpus:
        return f"{speed}, {rate:.1e} FLOP/s"
    return f"{speed}, {share_of_peak(node.gpus[0].name, rate)}"


def require_peer_packages(transformers_model: str) -> None:
    """Without importing them, which takes seconds."""
    transformers, peft = map(importlib.util.find_spec, ("transformers", "peft"))
    if transformers is None or transformers.origin is None or peft is None:
        raise NotRun("the peer needs transformers and peft")
    if not (Path(transformers.origin).parent / "models" / transformers_model).exists():
        raise NotRun(f"the peer needs a transformers that has {transformers_model}")


def peer_steps(race: Race, node: Node, work: Path) -> list[Figures]:
    module, *arguments = race.peer
    words = [sys.executable, "-m", module, str(write_inputs(race, work).parent), *arguments]
    words += [f"--device={node.device}", f"--precision={node.half_precision}"]
    words += [f"--batch-size={race.workload.batch_size}", f"--steps={race.workload.steps}"]
    return list(json.loads(run_quietly([*words, f"--workers={workers()}"]).splitlines()[-1]))


def require_same_work(ours: list[Figures], peers: list[Figures]) -> None:
    """Only the first losses can agree, since each side draws its own adapters and dropout."""
    require(
        [step["labels"] for step in ours] == [step["labels"] for step in peers],
        "the peer's batches have other numbers of labels",
    )
    our_loss, peer_loss = ours[0]["loss"], peers[0]["loss"]
    require(
        math.isclose(our_loss, peer_loss, rel_tol=FIRST_LOSS_TOLERANCE),
        f"the first loss is {our_loss:.3f}, and the peer's is {peer_loss:.3f}",
    )


@if_it_fits()
def against_peer(race: Race, node: Node, work: Path) -> str:
    files = {variant: steps_file(race, variant, work) for variant in race.variants}
    ours = {
        variant: json.loads(file.read_text()) for variant, file in files.items() if file.exists()
    }
    if not ours:
        raise NotRun("Shardvox's own speed was not measured")
    require_peer_packages(race.transformers_model)
    peers = peer_steps(race, node, work)
    peer_speed = race.workload.audio_per_second(peers)
    findings = [f"Transformers + PEFT: {peer_speed:.0f} audio s/s"]
    for variant, steps in ours.items():
        if variant.like_for_like:
            require_same_work(steps, peers)
        ratio = race.workload.audio_per_second(steps) / peer_speed
        fairness = "like for like" if variant.like_for_like else "which is less work"
        findings.append(f"{ratio:.2f} times that with {variant.name}, {fairness}")
    return "; ".join(findings)
