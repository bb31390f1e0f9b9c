"""The runs, models and exports that release 394f51f wrote, with the results that it gave.

Both runs had two ranks, LoRA with dropout and a held-out split. The composed model takes its
encoder and decoder from version_1/.
"""

import json
import shutil
from pathlib import Path
from typing import Any

import pytest

from tests.support.harness import near, rows_of, shardvox, train

RELEASES = Path(__file__).parent
SAVED_STEP = 4
CHECKPOINT = f"run/checkpoints/step-{SAVED_STEP:08}"
# A new run, on the examples that the release made.
FIRST_STEP = ["train.max_steps=1", "window.earlier_text_share=0"]
# The stored models name their bases by paths that no longer exist, as after a move to another host.
BASES = {
    "composed": {"model.encoder": "../version_1/encoder", "model.decoder": "../version_1/decoder"},
    "whisper": {"model.pretrained": "whisper/model"},
}


@pytest.fixture
def stored(tmp_path: Path) -> Path:
    shutil.copytree(RELEASES / "version_1", tmp_path / "version_1")
    return shutil.copytree(RELEASES / "394f51f", tmp_path / "394f51f")


def read_expected(folder: Path) -> dict[str, Any]:
    return json.loads((folder / "expected.json").read_text())


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("family", BASES)
def test_a_run_resumes_with_the_same_losses_and_held_out_clips(
    stored: Path, family: str, ranks: int
) -> None:
    folder = stored / family
    expected = read_expected(folder)
    run = train(folder / "config.toml", folder / "run", ranks=ranks)
    assert f"resuming after step {SAVED_STEP}" in run.log
    assert run.losses == near(expected["losses"][SAVED_STEP:])
    assert [row["key"] for row in rows_of(run.folder / "held_out.jsonl")] == expected["held_out"]

    assert run.summary["final"] != "auto"
    assert run.summary["final_blend"] == 0

    released = {int(step): loss for step, loss in expected["validation_losses"].items()}
    later_steps = [step for step in released if step > SAVED_STEP]
    validated = {line["step"]: line["valid_loss"] for line in run.validations}
    assert [validated[step] for step in later_steps] == near(
        [released[step] for step in later_steps]
    )


@pytest.mark.parametrize("model", ["final", "export", CHECKPOINT])
@pytest.mark.parametrize("family", BASES)
def test_a_model_gives_the_same_transcript_and_loss(stored: Path, family: str, model: str) -> None:
    folder = stored / family
    expected = read_expected(folder)
    bases = [f"{key}={stored / path}" for key, path in BASES[family].items()]
    transcript = shardvox("transcribe", folder / model, stored / "clips/12.wav", *bases).stdout
    assert transcript == expected["transcripts"][model]

    settings = [f"model.from={folder / model}", *FIRST_STEP]
    phase = train(folder / "config.toml", stored / "phase", *settings)
    assert phase.losses == near([expected["first_loss_from"][model]])


def test_a_merged_whisper_gives_the_same_transcript_and_loss_without_its_base(stored: Path) -> None:
    folder = stored / "whisper"
    expected = read_expected(folder)
    shutil.rmtree(folder / "model")
    transcript = shardvox("transcribe", folder / "merged", stored / "clips/12.wav").stdout
    assert transcript == expected["transcripts"]["merged"]

    settings = [f"model.pretrained={folder / 'merged'}", *FIRST_STEP]
    phase = train(folder / "config.toml", stored / "phase", *settings)
    assert phase.losses == near([expected["first_loss_from"]["merged"]])
