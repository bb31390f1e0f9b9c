"""One corpus, written as each tool writes it. library_corpora.py has those with a library."""

import csv
import gzip
import io
import json
import shutil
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


def swift_chat(row: dict[str, Any], *_: float) -> dict:
    turns = {"user": "<audio>Write it down.", "assistant": row["target"]}
    messages = [{"role": role, "content": text} for role, text in turns.items()]
    return {"messages": messages, "audios": [row["source"]]}


def nemo_chat(row: dict[str, Any], start: float, end: float) -> dict:
    speech = {"type": "audio", "value": "long.flac", "offset": start, "duration": end - start}
    return {
        "conversations": [
            {"from": "User", "type": "text", "value": "Write it down."},
            {"from": "User", **speech},
            {"from": "Assistant", "type": "text", "value": row["target"]},
        ]
    }


def transformers_chat(row: dict[str, Any], *_: float) -> dict:
    return {
        "conversation": [
            {"role": "user", "content": [{"type": "audio", "path": row["source"]}]},
            {"role": "assistant", "content": [{"type": "text", "text": row["target"]}]},
        ]
    }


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


def funasr_pair(folder: Path, rows: Rows) -> Path:
    """With the space of a Chinese keyboard after each key."""
    (folder / "train_text.txt").write_text(
        "".join(f"{r['key']}\u3000{r['target']}\n" for r in rows)
    )
    (folder / "train_wav.scp").write_text("".join(f"{r['key']} {r['source']}\n" for r in rows))
    return folder / "train_wav.scp"


def nemo_tars(folder: Path, rows: Rows) -> Path:
    records = []
    for shard, own in enumerate((rows[:2], rows[2:])):
        clips = {f"_data_{row['key']}.wav": Path(row["source"]).read_bytes() for row in own}
        write_tar(folder / f"audio_{shard}.tar", clips)
        for name, row in zip(clips, own):
            seconds = soundfile.info(row["source"]).duration
            records.append(
                {
                    "audio_filepath": name,
                    "duration": seconds,
                    "text": row["target"],
                    "shard_id": shard,
                }
            )
    return write_manifest(folder / "tarred_audio_manifest.json", records)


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


def spontaneous_speech(folder: Path, rows: Rows) -> Path:
    """Common Voice's other corpus."""
    (folder / "audios").symlink_to(Path(rows[0]["source"]).parent)
    header = "client_id\taudio_file\tduration_ms\tprompt_id\tprompt\ttranscription\n"
    body = "".join(f"7\t{Path(r['source']).name}\t9\t1\tWhy?\t{r['target']}\n" for r in rows)
    (folder / "ss-corpus-en.tsv").write_text(header + body)
    return folder / "ss-corpus-en.tsv"


def segment_table(start: str, end: str) -> Callable[[Path, Rows], Path]:
    def write(folder: Path, rows: Rows) -> Path:
        with (folder / "data.csv").open("w", newline="") as file:
            table = csv.writer(file)
            table.writerow(["wav", "speaker, role", start, end, "wrd", "notes"])
            for row, times in zip(rows, joined(folder, rows)):
                table.writerow(["long.flac", "A, caller", *times, row["target"], "noisy"])
        return folder / "data.csv"

    return write


def pipe_list(folder: Path, rows: Rows) -> Path:
    body = "".join(f"{row['source']}|{row['target']}\n" for row in rows)
    (folder / "data.csv").write_text("audio|text\n" + body)
    return folder / "data.csv"


def ljspeech(folder: Path, rows: Rows) -> Path:
    (folder / "wavs").symlink_to(Path(rows[0]["source"]).parent)
    body = "".join(f"{Path(row['source']).stem}|As printed|{row['target']}\n" for row in rows)
    (folder / "metadata.csv").write_text(body)
    return folder


def librispeech(folder: Path, rows: Rows) -> Path:
    for number, row in enumerate(rows):
        speaker = number // 2
        (chapter := folder / f"train-clean-100/{speaker}/31").mkdir(parents=True, exist_ok=True)
        key = f"{speaker}-31-{number:04}"
        soundfile.write(chapter / f"{key}.flac", *soundfile.read(row["source"], dtype="int16"))
        with (chapter / f"{speaker}-31.trans.txt").open("a") as transcripts:
            transcripts.write(f"{key} {row['target']}\n")
    return folder / "train-clean-100"


def aishell(folder: Path, rows: Rows) -> Path:
    (speaker := folder / "wav/train/S0001").mkdir(parents=True)
    (folder / "transcript").mkdir()
    body = "".join(f"{row['key']} {row['target']}\n" for row in rows)
    (folder / "transcript/aishell_transcript_v0.8.txt").write_text(body + "in_dev 开门\n")
    for row in rows:
        shutil.copy(row["source"], speaker / f"{row['key']}.wav")
    return folder / "wav/train"


def text_files(folder: Path, rows: Rows) -> Path:
    for name, content in members_of(rows).items():
        (folder / name).write_bytes(content)
    return folder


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
    "common voice spontaneous": spontaneous_speech,
    "funasr pair": funasr_pair,
    "nemo tars": nemo_tars,
    "nemo chat": lines(nemo_chat),
    "transformers chat": lines(transformers_chat),
    "ms-swift chat": lines(swift_chat),
    "ms-swift query": lines(
        lambda row, *_: {"query": "<audio>", "response": row["target"], "audios": [row["source"]]}
    ),
    "nested path": lines(
        lambda row, *_: {"audio": {"path": row["source"]}, "sentence": row["target"]}
    ),
    "start_time and end_time": segment_table("start_time", "end_time"),
    "start and stop": segment_table("start", "stop"),
    "pipes": pipe_list,
    "ljspeech": ljspeech,
    "librispeech": librispeech,
    "aishell": aishell,
    "text files": text_files,
}
