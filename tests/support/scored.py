"""Scoring and reporting transcripts that a test gives, with no model."""

import json
from pathlib import Path

import numpy as np
import soundfile

from tests.support.harness import write_manifest
from tools.harness.runs import run_quietly


def score(rows: list[dict], folder: Path, audio: str = "tone.wav") -> dict:
    """Rows have a "target", and the transcripts "own" and "other". It writes report.html too."""
    soundfile.write(folder / audio, 0.3 * np.sin(np.arange(24000) / 5), 16000)
    manifest = write_manifest(folder / "m", [{"source": audio, "duration": 1.5, **r} for r in rows])
    words = ["shardvox-probe", "report", str(manifest), str(folder / "report.html")]
    return json.loads(run_quietly(words))
