"""Running a program on the dry GPU of tests/dry_gpu."""

import json
import tempfile
from pathlib import Path

from tools.harness import filler
from tools.harness.runs import ROOT, Figures, first_steps, run_quietly

LIBRARY = ROOT / "build/dry_gpu/libcuda.so.1"


def environment(folder: Path, **options: int | str) -> list[str]:
    """Words to put before the program. `options` are those of tests/dry_gpu/options.h."""
    folder.mkdir(parents=True)
    settings = [f"DRY_GPU_{name.upper()}={value}" for name, value in options.items()]
    preload = [f"LD_PRELOAD={LIBRARY}", f"DRY_GPU_FOLDER={folder}"]
    if "simulated_ranks" in options:
        preload[0] += f":{LIBRARY.with_name('libsimulated-ranks.so')}"
        preload.append("PMI_RANK=0")  # as if a launcher had started it
    return ["env", "-u", "CUDA_VISIBLE_DEVICES", *preload, *settings]


def read_steps(folder: Path, rank: int = 0) -> list[Figures]:
    """Each step's launches, FLOP and host seconds. The first includes the start."""
    path = folder / f"steps-{rank}.jsonl"
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]]


def count_steps(
    program: str, config: Path, settings: list[str], steps: int, work: Path, checks: bool
) -> list[Figures]:
    """Those figures and the peak memory, for `steps` steps after the first."""
    words = [*environment(work / "gpu", checks=int(checks)), program]
    # With more workers, the peak would depend on how their features happen to overlap.
    settings = ["device=cuda", "data.workers=1", *settings]
    lines = first_steps(words, config, work / "run", settings, steps + 1)
    counted = zip(read_steps(work / "gpu"), lines)
    return [{**step, "peak_memory_bytes": line["peak_memory_bytes"]} for step, line in counted][1:]


def count_token(
    config: Path, settings: list[str], program: str = "shardvox", tokens_per_second: int = 1
) -> dict[str, float]:
    """The launches and the host's waits and seconds for a token of a batch of four.

    They come from two lengths of transcript. `config` is a workload of filler.py. Every token is 0,
    so only one slice of the embedding runs.
    """

    def totals(limit: int) -> Figures:
        with tempfile.TemporaryDirectory() as work:
            gpu = Path(work) / "gpu"
            words = ["transcribe", model, *[str(config.parent / "0.wav")] * 4, *settings]
            words += [f"decode.max_tokens_per_second={limit}", "decode.max_repeats=0"]
            words += ["train.precision=bf16", "decode.batch_size=16"]
            run_quietly([*environment(gpu, checks=0), program, *words])
            found: Figures = json.loads((gpu / "totals-0.jsonl").read_text())
            return found

    with tempfile.TemporaryDirectory() as run:
        model = f"{run}/final"
        start = [f"output_dir={run}", "train.max_steps=0", *filler.RECIPES["LoRA"]]
        run_quietly([*environment(Path(run) / "gpu"), "shardvox", "train", str(config), *start])
        short, long = totals(0), totals(tokens_per_second)
    tokens = tokens_per_second * filler.CLIP_SECONDS
    return {name: (long[name] - short[name]) / tokens for name in short}
