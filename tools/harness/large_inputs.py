"""Inputs of any size. Each case writes its own into a folder, and returns the command to run."""

import json
import random
import string
import wave
from pathlib import Path

from tools.harness.parquet_shards import write_row_groups
from tools.harness.runs import run_quietly

RATE = 16000
MIB = 2**20
Words = list[str | Path]


def write_wav(path: Path, start: bytes, seconds: float) -> Path:
    """16-bit samples, and then silence."""
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, RATE, 0, "NONE", ""))
        file.writeframes(start.ljust(2 * int(seconds * RATE), b"\0"))
    return path


def made_up_words(count: int) -> list[str]:
    rng = random.Random(0)
    return ["".join(rng.choices(string.ascii_lowercase, k=rng.randint(2, 8))) for _ in range(count)]


def misheard(tokens: list[str], rng: random.Random) -> list[str]:
    """With 5% each of substitutions, deletions and insertions."""
    hypothesis = []
    for token in tokens:
        other = rng.choice(tokens)
        hypothesis += rng.choices([[token], [other], [], [token, other]], [17, 1, 1, 1])[0]
    return hypothesis


def scoring(folder: Path, vocabulary: list[str], count: int, space: str) -> Words:
    """The probe scores two transcripts of one recording, as `eval --against --report` does."""
    rng = random.Random(0)
    tokens = rng.choices(vocabulary, k=count)
    texts = {"target": tokens, "own": misheard(tokens, rng), "other": misheard(tokens, rng)}
    row = {key: space.join(text) for key, text in texts.items()}
    row["source"] = str(write_wav(folder / "a.wav", b"", 1))
    (folder / "m.jsonl").write_text(json.dumps(row, ensure_ascii=False) + "\n")
    return ["shardvox-probe", "report", folder / "m.jsonl", folder / "report.html"]


def english(_toy: Path, folder: Path, count: int) -> Words:
    return scoring(folder, made_up_words(5000), count, " ")


def chinese(_toy: Path, folder: Path, count: int) -> Words:
    return scoring(folder, [chr(ord("一") + index) for index in range(3000)], count, "")


def one_step(toy: Path, folder: Path, *settings: str) -> Words:
    own = [f"output_dir={folder / 'run'}", f"data.index_dir={folder / 'index'}"]
    return ["shardvox", "train", toy / "lora.toml", *own, "train.max_steps=1", *settings]


def hotwords(toy: Path, folder: Path, count: int) -> Words:
    run_quietly([str(word) for word in one_step(toy, folder)])
    clip = write_wav(folder / "a.wav", random.randbytes(RATE // 2), 0.25)
    words = made_up_words(count)
    rows = [json.dumps({"source": str(clip), "target": word}) + "\n" for word in words]
    (folder / "m.jsonl").write_text("".join(rows))
    (folder / "list.txt").write_text("\n".join(words))
    options: Words = ["--hotwords-file", folder / "list.txt", "--withhold-hotwords"]
    options += ["decode.max_tokens_per_second=0", "threads=1"]
    return ["shardvox", "eval", folder / "run/final", folder / "m.jsonl", *options]


def room(toy: Path, folder: Path, minutes: int) -> Words:
    response = write_wav(folder / "room.wav", random.randbytes(RATE // 4), 60 * minutes)
    return one_step(toy, folder, f"augment.rooms={response}", "augment.room_share=1")


def write_looped(path: Path, minutes: int, *options: str) -> Path:
    """A minute of a tone in AAC, repeated without being encoded again."""
    minute = path.with_name("minute.m4a")
    ffmpeg = ["ffmpeg", "-v", "error", "-y"]
    run_quietly([*ffmpeg, "-f", "lavfi", "-i", "sine=r=8000:d=60", "-b:a", "8k", str(minute)])
    looped = ["-stream_loop", str(minutes - 1), "-i", str(minute), "-c", "copy"]
    run_quietly([*ffmpeg, *looped, *options, str(path)])
    return path


def audiobook(_toy: Path, folder: Path, minutes: int) -> Words:
    row = {"source": str(write_looped(folder / "book.m4b", minutes)), "target": "a"}
    (folder / "m.jsonl").write_text(json.dumps(row) + "\n")
    return ["shardvox", "check-data", folder / "m.jsonl", f"data.index_dir={folder / 'index'}"]


def aliases(_toy: Path, folder: Path, count: int) -> Words:
    text = f"model: whisper-tiny\na: &a {'x' * 100_000}\nb: [{', '.join(['*a'] * count)}]\n"
    (folder / "recipe.yaml").write_text(text)
    return ["shardvox", "import", folder / "recipe.yaml"]


def parquet(toy: Path, folder: Path, groups: int) -> Words:
    data = write_row_groups(folder / "train.parquet", groups, rows=32, row_bytes=MIB // 4)
    settings = [f"data.train={data}", "data.shuffle=true", "train.memory=400MiB"]
    return one_step(toy, folder, *settings, "train.max_steps=20")
