"""Completing the bundle's models with weights and audio, which would make it too large."""

import json
import shutil
from pathlib import Path

from tools.harness import filler
from tools.harness.runs import ROOT

SHAPES = ROOT / "shapes"
TOY = ROOT / "toy"


def model_with_weights(name: str, work: Path) -> Path:
    """The folder of one of tools.harness.weightless.MODELS, which is made once for all checks."""
    model = work / name / "model"
    if not (model / "model.safetensors").exists():
        shutil.copytree(SHAPES / name, model.parent, dirs_exist_ok=True)
        filler.write_weights(model.parent, zeros=False)
    return model


def toy_with_audio(work: Path) -> Path:
    toy = work / "toy"
    if not (toy / "train.jsonl").exists():
        shutil.copytree(TOY, toy, dirs_exist_ok=True)
        filler.write_clips(toy, json.loads((toy / "clips.json").read_text()))
    return toy
