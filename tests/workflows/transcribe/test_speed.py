"""`transcribe` on a cut that is played at another speed than it was recorded at."""

import json
from pathlib import Path

import numpy as np
import pytest
import soundfile

from tests.support.harness import Run, rows_of, shardvox, write_manifest

RATE = 16000
SPEED = 1.1


def test_the_times_of_a_speed_perturbed_cut_are_those_of_its_file(
    tuned: Run, toy: Path, tmp_path: Path
) -> None:
    speech = soundfile.read(rows_of(toy / "held.jsonl")[0]["source"])[0]
    soundfile.write(talk := tmp_path / "talk.wav", np.resize(speech, 5 * RATE), RATE)
    recording = {
        "sources": [{"type": "file", "channels": [0], "source": str(talk)}],
        "transforms": [{"name": "Speed", "kwargs": {"factor": SPEED}}],
    }
    cut = {"id": "a", "start": 1, "duration": 3, "supervisions": [], "recording": recording}
    cuts = write_manifest(tmp_path / "cuts.jsonl", [cut])
    words = ["transcribe", tuned.final, cuts, "decode.max_tokens_per_second=2"]
    row = json.loads(shardvox(*words, "--format=jsonl").stdout)
    (piece,) = json.loads(shardvox(*words, "--json").stdout)["pieces"]
    for each in (row, piece):
        assert [each["start"], each["end"]] == pytest.approx([1 * SPEED, 4 * SPEED], abs=1 / RATE)
    assert row["played_at_speed"] == SPEED
