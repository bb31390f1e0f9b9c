import json
from pathlib import Path

import numpy as np
import pytest
import soundfile

from tests.support.harness import Run, near, refused, rows_of, shardvox, train, write_manifest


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


def hypotheses(model: Path, manifest: Path, *settings: str, ranks: int = 1) -> list[dict]:
    words = ["transcribe", model, manifest, "--format=jsonl", "decode.max_tokens_per_second=2"]
    lines = shardvox(*words, *settings, ranks=ranks).stdout.splitlines()
    return [json.loads(line) for line in lines]


def assert_same(heard: list[dict], expected: list[dict]) -> None:
    assert [row["target"] for row in heard] == [row["target"] for row in expected]
    assert [row["confidence"] for row in heard] == near([row["confidence"] for row in expected])


@pytest.mark.reference
@pytest.mark.parametrize("beams", [1, 3])
@pytest.mark.parametrize("family", ["composed", "whisper"])
def test_transcripts_depend_on_neither_the_batch_nor_the_ranks_nor_where_the_weights_are(
    tuned: Run, toy: Path, whispers: dict, family: str, beams: int
) -> None:
    model = tuned.final if family == "composed" else whispers["turbo"] / "model"
    common = [model, toy / "few.jsonl", f"decode.beams={beams}"]
    alone = hypotheses(*common, "decode.batch_size=1", "decode.merge_adapters=false")
    assert len({row["target"] for row in alone}) > 1
    for ranks, settings in (
        (1, ["decode.batch_size=5"]),
        (3, ["decode.batch_size=2", "zero.stage=3"]),
        (2, ["zero.offload_parameters=disk"]),
    ):
        assert_same(hypotheses(*common, *settings, ranks=ranks), alone)


def test_a_rank_with_nothing_to_decode_still_gives_its_shards(tuned: Run, toy: Path) -> None:
    clip = toy / "audio/00000.wav"
    assert_same(
        hypotheses(tuned.final, clip, "zero.stage=3", "model.quantize=nf4", ranks=3),
        hypotheses(tuned.final, clip, "model.quantize=nf4"),
    )


@pytest.mark.parametrize("quantize", ["none", "int8"])
def test_validation_scores_the_same_whether_it_gathers_once_or_for_each_token(
    toy: Path, tmp_path: Path, quantize: str
) -> None:
    def run(gather: str) -> Run:
        settings = [f"data.valid={toy / 'held.jsonl'}", "valid.decode=true", "valid.every_steps=1"]
        settings += ["zero.stage=3", "train.max_steps=2", "decode.max_tokens_per_second=2"]
        settings += [f"model.quantize={quantize}", f"valid.gather={gather}"]
        return train(toy / "lora.toml", tmp_path / gather, *settings, ranks=2)

    once, each = run("true"), run("false")
    assert once.validations == each.validations
    assert once.losses == each.losses


def test_a_short_window_is_for_whisper_and_padding_it_out_gives_the_whole_windows_result(
    tuned: Run, toy: Path, whispers: dict
) -> None:
    common = [whispers["turbo"] / "model", toy / "held.jsonl"]
    whole = hypotheses(*common)
    assert_same(hypotheses(*common, "decode.padding_seconds=30"), whole)
    assert hypotheses(*common, "decode.padding_seconds=0.5") != whole
    refused("eval", tuned.final, common[1], "decode.padding_seconds=1", saying="padded window")
