import json
from pathlib import Path

import numpy as np
import soundfile

from tests.support.harness import Run, rows_of, shardvox, train, write_manifest


def test_long_audio_is_cut_at_pauses_and_each_piece_decoded_as_if_alone(
    tuned: Run, tmp_path: Path
) -> None:
    audio = np.random.default_rng(0).normal(0, 0.1, 16000 * 70)
    for second in (20, 45):
        audio[16000 * second : 16000 * second + 8000] = 0
    soundfile.write(tmp_path / "long.wav", audio, 16000)
    limit = "decode.max_tokens_per_second=0.5"
    result = json.loads(
        shardvox(
            "transcribe", tuned.final, tmp_path / "long.wav", "--json", limit, "decode.batch_size=2"
        ).stdout
    )
    pieces = result["pieces"]
    assert [(int(piece["start"]), int(piece["end"])) for piece in pieces] == [
        (0, 20),
        (20, 45),
        (45, 70),
    ]
    for index, piece in enumerate(pieces):
        soundfile.write(
            tmp_path / f"{index}.wav",
            audio[round(16000 * piece["start"]) : round(16000 * piece["end"])],
            16000,
        )
    alone = shardvox(
        "transcribe", tuned.final, *(tmp_path / f"{i}.wav" for i in range(3)), limit
    ).stdout.splitlines()
    assert [piece["text"] for piece in pieces] == alone
    assert result["text"] == " ".join(alone)


def test_a_loop_is_ended_and_kept_once(toy: Path, tmp_path: Path) -> None:
    row = {**rows_of(toy / "few.jsonl")[0], "target": "1" + "23" * 40}
    run = train(
        toy / "full.toml",
        tmp_path / "run",
        f"data.train={write_manifest(tmp_path / 'm', [row])}",
        "train.max_steps=25",
    )
    assert shardvox(
        "transcribe", run.final, row["source"], "decode.max_repeats=0"
    ).stdout.startswith("1" + "23" * 30)
    guarded = shardvox("transcribe", run.final, row["source"])
    assert guarded.stdout == "123\n"
    assert "decode.max_repeats" in guarded.stderr
