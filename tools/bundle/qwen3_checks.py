"""The checks of what users run: Qwen3-ASR in bf16, small for its results and whole for speed."""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from statistics import median

from tools.bench import filler
from tools.bench.runs import ROOT, Figures, first_steps, run_quietly, run_shardvox
from tools.bundle.verdicts import NotRun, require

CLIPS = [(0.6, "open the gate"), (2.5, "close it now"), (9.3, "one two three")]
SMALL_SETTINGS = [
    *("model.freeze=[]", "lora.rank=8", "lora.dropout=0.1", "optim.lr=2e-3"),
    *("lora.targets=all-linear,encoder.all-linear", "data.batch_size=3"),
    # Otherwise beams that skip part of "language None" end first, and stop the search.
    "data.language=en",
]
COMPARED_STEPS, MEMORISING_STEPS = 4, 80
LOSS_TOLERANCE, NORM_TOLERANCE = 0.05, 0.1
# NVIDIA's dense bf16 figures in TFLOP/s. The first name that is in a card's name counts.
PEAKS = {"H100 PCIe": 756, "H100 NVL": 835, "H200 NVL": 835, "H100": 989, "H200": 989, "A100": 312}


def own_copy(shape: str, work: Path) -> Path:
    """With random weights, which would make the bundle too large."""
    folder = work / f"qwen3-asr-{shape}"
    if not (folder / "model/model.safetensors").exists():
        shutil.copytree(ROOT / "qwen3-asr" / shape, folder, dirs_exist_ok=True)
        filler.write_weights(folder, zeros=False)
    return folder


def trains_and_decodes(device: str, work: Path) -> str:
    """Against fp32 on the CPU, which draws the same dropout masks; then its transcripts."""
    folder = own_copy("small", work)
    config = filler.write_corpus(folder, CLIPS)

    def train(out: str, steps: int, *settings: str) -> Figures:
        length = [f"train.max_steps={steps}"]
        return run_shardvox([], config, folder / out, *SMALL_SETTINGS, *length, *settings)

    exact = train("exact", COMPARED_STEPS, "device=cpu", "train.precision=fp32")
    ours = train("ours", MEMORISING_STEPS, f"device={device}")
    losses = [abs(a - b) for a, b in zip(ours["loss"], exact["loss"])]
    norms = [abs(a / b - 1) for a, b in zip(ours["grad_norm"], exact["grad_norm"])]
    found = require(
        all(x <= LOSS_TOLERANCE for x in losses) and all(x <= NORM_TOLERANCE for x in norms),
        f"loss within {max(losses):.0e}, norm within {max(norms):.0e}",
    )
    words = ["shardvox", "transcribe", str(folder / "ours/final"), f"device={device}"]
    words += ["train.precision=bf16", *(str(folder / f"{i}.wav") for i in range(len(CLIPS)))]
    for beams in (1, 3):
        heard = run_quietly([*words, f"decode.beams={beams}"]).splitlines()
        require(heard == [text for _, text in CLIPS], f"with {beams} beams it heard {heard}")
    return f"{found}; it learns its clips"


def share_of_peak(card: str, flop_per_second: float) -> str:
    rate = f"{flop_per_second / 1e12:.0f} TFLOP/s"
    peak = next((figure for name, figure in PEAKS.items() if name in card), None)
    if peak is None:
        return f"{rate}; the peak of this card, {card}, is not known here"
    return f"{rate}, {flop_per_second / 1e12 / peak:.0%} of the {card}'s bf16 peak"


def our_speed(recipe: str, card: str, work: Path) -> str:
    """On one GPU."""
    if not card:
        raise NotRun("there is no GPU")
    folder = own_copy("0.6B", work)
    config = filler.write_corpus(folder, filler.WORKLOAD, filler.WORKLOAD_REPEATS)
    settings = ["device=cuda", *filler.RECIPES[recipe]]
    lines = first_steps(["shardvox"], config, folder / recipe, settings, filler.RACE_STEPS)
    require(not any(line.get("skipped") for line in lines), "a step was not finite")
    seconds = median(line["step_seconds"] for line in lines[filler.RACE_WARM_UP_STEPS :])
    speed = lines[-1]["audio_seconds"] / seconds
    speed_file(recipe, work).write_text(str(speed))
    return f"{speed:.0f} audio s/s, {share_of_peak(card, filler.STEP_FLOP[recipe] / seconds)}"


def speed_file(recipe: str, work: Path) -> Path:
    """Each check is a process of its own, so the race finds our speed here."""
    return work / f"{recipe}.speed"


def races(recipe: str, work: Path) -> str:
    if not speed_file(recipe, work).exists():
        raise NotRun("our own speed was not measured")
    probe = "from transformers import Qwen3ASRForConditionalGeneration; import peft"
    if subprocess.run([sys.executable, "-c", probe], capture_output=True).returncode != 0:
        raise NotRun("the peer needs peft, and a transformers that has Qwen3-ASR")
    words = ["-m", "tools.bench.peer_qwen3_asr", str(own_copy("0.6B", work)), recipe]
    peer = json.loads(run_quietly([sys.executable, *words]).splitlines()[-1])
    ratio = float(speed_file(recipe, work).read_text()) / peer["audio_seconds_per_second"]
    return f"{ratio:.2f} times Transformers + PEFT"
