"""Small models of each kind, trained and decoded on the device and compared with the CPU.

The CPU runs in fp32, and draws the same new weights, dropout masks and windows.
"""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tools.bundle import agreement
from tools.bundle.inputs import TOY, model_with_weights
from tools.bundle.node import Node
from tools.bundle.verdicts import require
from tools.harness import filler
from tools.harness.runs import Figures, run_shardvox

CLIPS = [(0.6, "open the gate"), (2.5, "close it now"), (9.3, "one two three")]
COMPARED_STEPS, MEMORISING_STEPS = 4, 80
FP32 = agreement.Tolerance(loss=1e-3, norm=1e-2)
HALF_PRECISION = agreement.Tolerance(loss=0.05, norm=0.1)
# The usual eps would turn the rounding errors of a gradient near zero into whole steps.
CONFIG = f"""\
data = {{ train = "train.jsonl", batch_size = {len(CLIPS)} }}
optim = {{ lr = 2e-3, eps = 1e-5 }}
"""
EVERYTHING = ("model.freeze=[]",)
ADAPTERS = ("lora.rank=8", "lora.dropout=0.1", "lora.targets=all-linear,encoder.all-linear")
ADAPTERS_ALONE = ('model.freeze=["*"]', *ADAPTERS)
# Whisper needs a language. Without one, Qwen3-ASR's beams that skip part of "language None" win.
ENGLISH = "data.language=en"


def fp32_and_half(node: Node) -> list[str]:
    """fp32 shows a small mistake, and 16 bits take the kernels that users get."""
    return ["fp32", node.half_precision]


@dataclass(frozen=True)
class WholeRun:
    name: str
    model: str  # one of tools.harness.weightless.MODELS
    settings: tuple[str, ...]
    precisions: Callable[[Node], list[str]] = fp32_and_half
    model_key: str = "model.pretrained"
    half_tolerance: agreement.Tolerance = HALF_PRECISION
    # Only a model that is sure of its transcripts can be held to them in 16 bits.
    memorises: bool = False


RUNS = [
    WholeRun(
        "Qwen3-ASR, with its encoder and dropout",
        "small-qwen3-asr",
        (*EVERYTHING, *ADAPTERS, ENGLISH),
        precisions=lambda node: [node.half_precision],
        memorises=True,
    ),
    WholeRun(
        "Whisper, with its own decoder",
        "small-whisper",
        (*EVERYTHING, ENGLISH, "window.joined_share=0.5"),
    ),
    WholeRun(
        "fp16, with a loss scale",
        "small-qwen3-asr",
        (*EVERYTHING, ENGLISH),
        precisions=lambda _: ["fp16"],
    ),
    WholeRun(
        "nf4 weights",
        "small-qwen3-asr",
        (*ADAPTERS_ALONE, ENGLISH, "model.quantize=nf4"),
    ),
    WholeRun(
        "int8 weights",
        "small-qwen3-asr",
        (*ADAPTERS_ALONE, ENGLISH, "model.quantize=int8"),
        precisions=lambda node: [node.half_precision],
    ),
    WholeRun(
        "int8 moments",
        "small-qwen3-asr",
        (*EVERYTHING, ENGLISH, "optim.moments=int8"),
        precisions=lambda _: ["fp32"],
    ),
    WholeRun(
        "WavLM, on the waveform",
        "small-wavlm",
        (
            *EVERYTHING,
            f"model.decoder={TOY / 'decoder'}",
            "model.prompt=USER: {audio} ASSISTANT:",
            "model.projector.hidden=88",
        ),
        model_key="model.encoder",
    ),
    WholeRun(
        "Fun-ASR-Nano, with SANM",
        "small-fun-asr-nano",
        EVERYTHING,
        precisions=lambda node: ["fp32", "bf16"] if node.has_bf16 else ["fp32"],  # never fp16
        # Its activations are large, and bf16 on a CPU already moves the loss by 0.04.
        half_tolerance=agreement.Tolerance(loss=0.2, norm=0.2),
    ),
]


def require_memorised(model: Path, clips: list[Path], *settings: str) -> None:
    for beams in agreement.BEAM_WIDTHS:
        found = agreement.transcribe(model, clips, f"decode.beams={beams}", *settings)
        require(found == [text for _, text in CLIPS], f"with {beams} beams it wrote {found}")


def agrees_with_cpu(run: WholeRun, node: Node, work: Path) -> str:
    model = model_with_weights(run.model, work)
    folder = Path(tempfile.mkdtemp(dir=work))
    filler.write_clips(folder, CLIPS)
    clips = sorted(folder.glob("*.wav"))
    config = folder / "run.toml"
    config.write_text(CONFIG)

    def train(out: str, device: str, precision: str, steps: int) -> Figures:
        settings = [f"{run.model_key}={model}", *run.settings, f"train.max_steps={steps}"]
        settings += [f"device={device}", *agreement.computing_in(precision)]
        return run_shardvox([], config, folder / out, agreement.ONE_THREAD, *settings)

    reference = train("reference", "cpu", "fp32", COMPARED_STEPS)
    findings = []
    for precision in run.precisions(node):
        steps = MEMORISING_STEPS if run.memorises else COMPARED_STEPS
        ours = train(precision, node.device, precision, steps)
        tolerance = FP32 if precision == "fp32" else run.half_tolerance
        try:
            findings.append(f"{precision}: {agreement.require_close(ours, reference, tolerance)}")
        except RuntimeError as error:
            raise RuntimeError(f"{precision}: {error}") from error
        if run.memorises:
            settings = [f"device={node.device}", f"train.precision={precision}"]
            require_memorised(folder / precision / "final", clips, *settings)
            findings.append("it learns its clips")
    agreement.require_same_transcripts(folder / "reference/final", clips, node.device)
    return "; ".join([*findings, "the same transcripts"])
