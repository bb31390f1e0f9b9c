"""One corpus, written as each tool writes it."""

import csv
import gzip
import io
import json
import tarfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from tests.support.harness import write_manifest

Rows = list[dict[str, Any]]


def write_tar(path: Path, members: dict[str, bytes], mode: str = "w") -> Path:
    with tarfile.open(path, mode) as tar:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(content)
            tar.addfile(info, io.BytesIO(content))
    return path


def members_of(rows: Rows, start: str = "") -> dict[str, bytes]:
    members = {}
    for row in rows:
        members[f"{start}{row['key']}.txt"] = row["target"].encode()
        members[f"{start}{row['key']}.wav"] = Path(row["source"]).read_bytes()
    return members


def joined(folder: Path, rows: Rows) -> list[tuple[float, float]]:
    """Writes them as the second channel of one recording, and returns their times."""
    clips = [soundfile.read(row["source"], dtype="int16")[0] for row in rows]
    whole = np.concatenate(clips)
    soundfile.write(folder / "long.flac", whole, 16000)
    soundfile.write(folder / "stereo.wav", np.stack([whole[::-1], whole], 1), 16000)
    ends = (np.cumsum([len(clip) for clip in clips]) / 16000).tolist()
    return list(zip([0.0, *ends], ends))


def lines(make: Callable[[dict[str, Any], float, float], dict]) -> Callable[[Path, Rows], Path]:
    def write(folder: Path, rows: Rows) -> Path:
        times = joined(folder, rows)
        return write_manifest(folder / "data", [make(row, *at) for row, at in zip(rows, times)])

    return write


def chat(row: dict[str, Any], *_: float) -> dict:
    speech = f"<|startofspeech|>!{row['source']}<|endofspeech|>"
    turns = {"system": "Be exact.", "user": f"Transcribe: {speech}", "assistant": row["target"]}
    return {"messages": [{"role": k, "content": v} for k, v in turns.items()], "speech_length": 1}


def cut(row: dict[str, Any], start: float, end: float) -> dict:
    first, rest = row["target"].split(" ", 1)
    return {
        "id": row["key"],
        "start": start,
        "duration": end - start,
        "channel": 1,
        "type": "MonoCut",
        "supervisions": [{"start": 1, "duration": 0.5, "text": rest}, {"start": 0, "text": first}],
        "recording": {"sources": [{"type": "file", "channels": [0, 1], "source": "stereo.wav"}]},
    }


def lhotse_gzipped(folder: Path, rows: Rows) -> Path:
    path = lines(cut)(folder, rows)
    path.write_bytes(gzip.compress(path.read_bytes()))
    return path


def lhotse_array(folder: Path, rows: Rows) -> Path:
    path = lines(cut)(folder, rows)
    path.write_text(json.dumps([json.loads(line) for line in path.open()], indent=2))
    return path


def funasr_list(folder: Path, rows: Rows) -> Path:
    write_manifest(folder / "a.jsonl", rows[:2])
    write_manifest(folder / "b.jsonl", rows[2:])
    (folder / "data").write_text("a.jsonl\nb.jsonl\n")
    return folder / "data"


def shards(folder: Path, rows: Rows) -> Path:
    write_tar(folder / "a.tar", members_of(rows[:2], "../../x.y/"))
    write_tar(folder / "b.tar.gz", members_of(rows[2:], "/音/"), "w:gz")
    (folder / "data").write_text("a.tar\r\nb.tar.gz\r\n")
    return folder / "data"


def kaldi(folder: Path, rows: Rows) -> Path:
    (folder / "wav.scp").write_text("".join(f"{row['key']}\t{row['source']}\n" for row in rows))
    (folder / "text").write_text("".join(f"{row['key']}  {row['target']}\n" for row in rows[::-1]))
    return folder


def kaldi_segments(folder: Path, rows: Rows) -> Path:
    times = joined(kaldi(folder, rows), rows)
    times[-1] = (times[-1][0], -1)
    (folder / "wav.scp").write_text("all long.flac\n")
    (folder / "segments").write_text(
        "".join(f"{row['key']} all {a} {b}\n" for row, (a, b) in zip(rows, times))
    )
    return folder


def audiofolder(folder: Path, rows: Rows) -> Path:
    """As a spreadsheet in a European locale saves it."""
    with (folder / "METADATA.CSV").open("w", encoding="utf-16", newline="") as file:
        cells = [
            ["file_name", "Words"],
            *([row["source"], row["target"]] for row in rows),
            ["", ""],
        ]
        csv.writer(file, delimiter=";").writerows(cells)
    return folder


def common_voice(folder: Path, rows: Rows) -> Path:
    (folder / "clips").symlink_to(Path(rows[0]["source"]).parent)
    body = "".join(f"7\t{Path(row['source']).name}\t{row['target']}\t2\n" for row in rows)
    (folder / "train.tsv").write_text("client_id\tpath\tsentence\tup_votes\n" + body)
    return folder / "train.tsv"


FORMATS = {
    "funasr": lines(lambda row, *_: {**row, "source_len": 7}),
    "funasr chat": lines(chat),
    "funasr list": funasr_list,
    "wenet": lines(
        lambda row, a, b: {
            "key": row["key"],
            "wav": "long.flac",
            "txt": row["target"],
            "start": str(a),
            "end": b,
        }
    ),
    "wenet shards": shards,
    "kaldi": kaldi,
    "kaldi segments": kaldi_segments,
    "nemo": lines(
        lambda row, a, b: {
            "audio_filepath": row["source"],
            "duration": round(b - a, 2),
            "text": row["target"],
        }
    ),
    "nemo offsets": lines(
        lambda row, a, b: {
            "audio_filepath": "long.flac",
            "offset": a,
            "duration": b - a,
            "text": row["target"],
        }
    ),
    "lhotse": lhotse_gzipped,
    "lhotse array": lhotse_array,
    "qwen3-asr": lines(
        lambda row, *_: {
            "audio": row["source"],
            "text": f"language English<asr_text>{row['target']}",
        }
    ),
    "audiofolder": audiofolder,
    "common voice": common_voice,
}
