"""Comparing what two runs computed."""

from dataclasses import dataclass
from pathlib import Path

from tools.bundle.verdicts import require
from tools.harness.race import INITIAL_SCALE_POWER
from tools.harness.runs import Figures, run_quietly

BEAM_WIDTHS = (1, 3)
# A barely trained model never ends a transcript, and each token is one more chance of a near tie.
FEW_TOKENS = "decode.max_tokens_per_second=0"
# Small models gain nothing from more, and on a busy machine threads wait for each other.
ONE_THREAD = "threads=1"


@dataclass(frozen=True)
class Tolerance:
    loss: float  # absolute
    norm: float  # relative


def computing_in(precision: str) -> list[str]:
    """Always explicit, since the default depends on the device."""
    scale = [f"fp16.initial_scale_power={INITIAL_SCALE_POWER}"] if precision == "fp16" else []
    return [f"train.precision={precision}", *scale]


def require_close(ours: Figures, reference: Figures, tolerance: Tolerance) -> str:
    """The losses and the gradient norms, for as many steps as the reference has."""
    steps = len(reference["loss"])
    losses, norms = ours["loss"][:steps], ours["grad_norm"][:steps]
    require(len(losses) == steps, f"it took {len(losses)} of {steps} steps")
    require(None not in losses + norms, "a step was not finite")
    loss_errors = [abs(a - b) for a, b in zip(losses, reference["loss"])]
    norm_errors = [abs(a / b - 1) for a, b in zip(norms, reference["grad_norm"])]
    return require(
        all(error <= tolerance.loss for error in loss_errors)
        and all(error <= tolerance.norm for error in norm_errors),
        f"loss within {max(loss_errors):.0e}, norm within {max(norm_errors):.0e}",
    )


def transcribe(model: Path, clips: list[Path], *settings: str) -> list[str]:
    words = ["shardvox", "transcribe", str(model), *map(str, clips), ONE_THREAD, *settings]
    return run_quietly(words).splitlines()


def require_same_transcripts(model: Path, clips: list[Path], device: str) -> None:
    """Greedy and with beams, on the device and on the CPU, both in fp32."""
    for beams in BEAM_WIDTHS:
        settings = [f"decode.beams={beams}", FEW_TOKENS, *computing_in("fp32")]
        # A CPU repeats itself bit for bit, so it need not decode twice.
        found = {
            place: transcribe(model, clips, f"device={place}", *settings)
            for place in {device, "cpu"}
        }
        require(any(found["cpu"]), f"with {beams} beams there is no text to compare")
        require(found[device] == found["cpu"], f"with {beams} beams the transcripts are {found}")
