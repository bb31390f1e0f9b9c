"""What the releases stored and offered.

version_1/, which commit 4876448 wrote, and 394f51f/ stand for users' files: never write them again.
"""

import json
import re
import shutil
from pathlib import Path

import pytest

from tests.support.harness import near, refused, shardvox, train
from tools.harness.runs import ROOT

RELEASES = Path(__file__).parent
STORED = RELEASES / "version_1"
CHECKPOINT = "run/checkpoints/step-00000003"


@pytest.fixture
def stored(tmp_path: Path) -> Path:
    return shutil.copytree(STORED, tmp_path / "stored")


def test_a_composed_run_resumes_and_its_models_open(stored: Path) -> None:
    expected = json.loads((stored / "expected.json").read_text())
    run = train(stored / "config.toml", stored / "run")
    assert "resuming after step 3" in run.log
    assert run.losses == near(expected["losses"][3:])
    bases = [f"model.{part}={stored / part}" for part in ("encoder", "decoder")]
    for model in ("final", "export", CHECKPOINT):
        heard = shardvox("transcribe", STORED / model, stored / "0.wav", *bases).stdout
        assert heard == expected["transcript"]


@pytest.mark.parametrize("family", ["qwen3_asr", "fun_asr_nano"])
def test_a_pretrained_familys_run_resumes_and_its_models_open(stored: Path, family: str) -> None:
    folder = stored / family
    expected = json.loads((folder / "expected.json").read_text())
    for model, loss in expected["first_loss_from"].items():
        settings = [f"model.from={folder / model}", "train.max_steps=1"]
        phase = train(folder / "config.toml", stored / "phases" / model, *settings)
        assert phase.losses == near([loss])
    run = train(folder / "config.toml", folder / "run")
    assert "resuming after step 3" in run.log
    assert run.losses == near(expected["losses"][3:])


@pytest.mark.parametrize(
    ("setting", "saying"),
    [
        ("seed=5", "the order of batches (seed, "),
        ("lora.alpha=1", "lora.alpha in the decoder"),
        ("model.projector.partial=drop", "model.projector.partial changed"),
    ],
)
def test_a_released_checkpoint_still_notices_a_change(
    stored: Path, setting: str, saying: str
) -> None:
    refused("train", stored / "config.toml", f"output_dir={stored / 'run'}", setting, saying=saying)


@pytest.mark.parametrize("release", ["version_1", "394f51f"])
def test_every_key_is_still_read_and_a_changed_default_is_in_the_changelog(release: str) -> None:
    released = json.loads((RELEASES / release / "defaults.json").read_text())
    config = RELEASES / release / "every_key.toml"
    assert re.findall(r"^(\S+) = ", config.read_text(), re.M) == list(released)
    refused("train", config, "last=1", saying="unknown key last")  # so all before it were read

    now = dict(re.findall(r"^\| `(\S+)` \| `?(.*?)`? \|", shardvox("config").stdout, re.M))
    changed = [key for key, default in released.items() if now.get(key) != default]
    if changed:
        changelog = (ROOT / "CHANGELOG.md").read_text()
        unannounced = [key for key in changed if f"`{key}`" not in changelog]
        assert not unannounced, "CHANGELOG.md must name each key whose default has changed"
