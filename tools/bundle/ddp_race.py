"""A composed model on every GPU, against Transformers + PEFT under DistributedDataParallel."""

import sys
from pathlib import Path

from tools.bundle.layouts import launcher
from tools.bundle.node import Node
from tools.bundle.races import require_peer_packages
from tools.bundle.verdicts import NotRun, if_it_fits
from tools.harness.runs import ROOT, Figures, measure, print_table, run_peer, run_quietly

CPU_RANKS = 2
GIGA = 1e9
# An estimate for the stock recipe, which has fp32 weights and logits at every position. It is
# asked beforehand, since torchrun's report of a failure can bury the cause.
LEAST_GPU_BYTES = 40 * GIGA


@if_it_fits()
def against_ddp(recipe: str, node: Node, work: Path) -> str:
    require_peer_packages("qwen3")
    if not node.has_bf16:
        raise NotRun("the DDP peer has no fp16")
    if any(gpu.memory_bytes < LEAST_GPU_BYTES for gpu in node.gpus):
        raise NotRun(f"the peer needs {LEAST_GPU_BYTES / GIGA:.0f} GB on each GPU")
    shape, batch, precision = ("medium", 32, "bf16") if node.gpus else ("toy", 8, "fp32")
    ranks = len(node.gpus) or CPU_RANKS
    folder = work / "ddp"
    if not (folder / "full.toml").exists():
        script = ROOT / "tools/harness/make_workload.py"
        run_quietly([sys.executable, str(script), shape, str(folder)])
    config = folder / f"{recipe}.toml"
    settings = [f"device={node.device}", f"data.batch_size={batch}", f"train.precision={precision}"]
    runs: dict[str, Figures] = {"Shardvox": measure(launcher(ranks), config, *settings)}
    for style in ("stock", "packed", "tuned"):
        options = [f"--recipe={style}", f"--batch-size={batch}", f"--precision={precision}"]
        runs[f"DDP, {style}"] = run_peer(config, ranks, *options, gpus=bool(node.gpus))
    speed = {name: run["audio_seconds_per_second"] for name, run in runs.items()}
    rows = [
        [name, f"{speed[name]:.0f}", f"{run['peak_memory_bytes'] / GIGA:.2f}"]
        for name, run in runs.items()
    ]
    print_table([f"{shape}, {recipe}", "Audio s/s", "GB per rank"], rows)
    ratio = speed.pop("Shardvox") / max(speed.values())
    return f"{ratio:.2f} times the fastest DDP recipe on {shape}"
