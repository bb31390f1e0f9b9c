"""What Whisper is taught of timestamps, and how long audio is then decoded by them."""

import json
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
import soundfile
import transformers

from tests.support.harness import TIMEOUT, edit_json, rows_of, shardvox, write_manifest

WINDOW = 30
TICK = 0.02  # a timestamp's


def joined(folder: Path, manifest: Path, earlier_share: float = 0) -> list[dict]:
    """Each window's text, with its tokens spelt out, and the seconds at which it is not silent."""
    words = ["shardvox-probe", "join", folder / "model", manifest, str(earlier_share)]
    words.append("data.language=en")
    windows = json.loads(subprocess.check_output(words, timeout=TIMEOUT))
    tokenizer = transformers.WhisperTokenizer.from_pretrained(folder / "model")
    for window in windows:
        for part in ("before", "answer"):
            tokens = tokenizer.convert_ids_to_tokens(window[part])
            window[part] = "".join(tokens).replace("Ġ", " ")
    return windows


def segments_of(answer: str) -> list[tuple[float, str, float]]:
    found = re.findall(r"<\|([\d.]+)\|> ?([^<]+)<\|([\d.]+)\|>", answer)
    return [(float(start), text, float(end)) for start, text, end in found]


def test_joined_clips_lie_at_their_timestamps_and_none_is_lost(
    whispers: dict, tmp_path: Path
) -> None:
    clip = rows_of(whispers["turbo"] / "clips.jsonl")[3]
    rows = [{**clip, "target": f"clip {number}"} for number in range(23)]
    windows = joined(whispers["turbo"], write_manifest(tmp_path / "m", rows))
    texts = []
    for window in windows:
        assert window["answer"].startswith("<|en|><|transcribe|><|0.")
        segments = segments_of(window["answer"])
        for (start, _, end), offset in zip(segments, window["offsets"]):
            assert (start, end) == pytest.approx((offset, offset + 9.01), abs=TICK)
        texts.append(" ".join(text for _, text, _ in segments))
        cut = re.search(r"\|><\|([\d.]+)\|><\|endoftext", window["answer"])
        assert len(window["offsets"]) == len(segments) + bool(cut)
        if cut:
            assert float(cut[1]) == pytest.approx(window["offsets"][-1], abs=TICK)
            assert window["offsets"][-1] + 9.01 > WINDOW
    assert " ".join(texts) == " ".join(row["target"] for row in rows)

    told = [f"<|startofprev|> {text}<|startoftranscript|>" for text in texts]
    kinds = {window["before"] == before for window, before in zip(windows[1:], told)}
    assert kinds == {True, False}


def test_earlier_text_is_as_other_runtimes_give_it_even_in_a_first_window(
    whispers: dict, tmp_path: Path
) -> None:
    clip = rows_of(whispers["turbo"] / "clips.jsonl")[3]
    texts = [f"clip {number}" for number in range(23)]
    manifest = write_manifest(tmp_path / "m", [{**clip, "target": text} for text in texts])
    windows = joined(whispers["turbo"], manifest, earlier_share=1)
    counts = set()
    for window in windows:
        earlier = segments_of(window["before"])
        first = texts.index(segments_of(window["answer"])[0][1])
        expected = [texts[first - back] for back in range(len(earlier), 0, -1)]
        assert [text for _, text, _ in earlier] == expected
        assert all(end - start == pytest.approx(9.01, abs=2 * TICK) for start, _, end in earlier)
        counts.add(len(earlier))
    assert min(counts) > 0
    assert len(counts) > 1


def test_a_window_has_one_language_and_all_its_clips_hotwords(
    whispers: dict, tmp_path: Path
) -> None:
    clip = rows_of(whispers["turbo"] / "clips.jsonl")[1]
    rows = [
        {**clip, "target": "a", "language": language, "hotwords": f"name{number}"}
        for number, language in enumerate(["nl", "de"] * 3)
    ]
    windows = joined(whispers["turbo"], write_manifest(tmp_path / "m", rows))
    assert [(window["before"], window["answer"][:6]) for window in windows] == [
        ("<|startofprev|> name1, name3, name5<|startoftranscript|>", "<|de|>"),
        ("<|startofprev|> name0, name2, name4<|startoftranscript|>", "<|nl|>"),
    ]


def test_a_recordings_segments_keep_their_own_times(whispers: dict, tmp_path: Path) -> None:
    recording = rows_of(whispers["turbo"] / "clips.jsonl")[4]
    times = [(1.0, 3.5), (4.0, 7.0), (8.5, 9.0), (20.0, 21.0)]
    rows = [{**recording, "target": "a", "start": start, "end": end} for start, end in times]
    first = segments_of(
        joined(whispers["turbo"], write_manifest(tmp_path / "m", rows))[0]["answer"]
    )
    shift = times[0][0] - first[0][0]
    found = [time + shift for start, _, end in first[:3] for time in (start, end)]
    assert found == pytest.approx([time for pair in times[:3] for time in pair], abs=TICK)
    assert first[3][0] + shift < 11  # the long pause may hide speech, so a clip follows instead


def test_long_audio_is_decoded_in_segments_that_move_forward(
    whispers: dict, tmp_path: Path
) -> None:
    model = tmp_path / "model"
    model.mkdir()
    for file in (whispers["turbo"] / "model").iterdir():
        (model / file.name).write_bytes(file.read_bytes())
    edit_json(model / "generation_config.json", suppress_tokens=[])
    soundfile.write(tmp_path / "a.wav", np.random.default_rng(0).normal(0, 0.1, 16000 * 70), 16000)
    words = [
        model,
        tmp_path / "a.wav",
        "decode.max_tokens_per_second=1",
        "decode.earlier_text=true",
    ]
    pieces = json.loads(shardvox("transcribe", *words, "--json").stdout)["pieces"]
    times = [time for piece in pieces for time in (piece["start"], piece["end"])]
    assert times == sorted(times)
    assert times[0] <= 1
    assert 2 * WINDOW < times[-1] <= 70
