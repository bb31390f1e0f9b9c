"""Harder forms of a corpus, made with NumPy and SciPy rather than by the code under test."""

import csv
import json
import random
import re
from collections.abc import Callable
from pathlib import Path

import numpy as np
import scipy.signal
import soundfile
import soxr

RATE = 16000
SNR_DB = 5
DISTRACTORS = 20
Row = dict[str, str]


def read_audio(path: str | Path) -> np.ndarray:
    samples, rate = soundfile.read(path, always_2d=True)
    return np.asarray(soxr.resample(samples.mean(axis=1), rate, RATE))


def read_rows(table: Path) -> list[Row]:
    with table.open() as file:
        return [
            {"source": str(table.parent / row["file_name"]), "target": row["transcription"]}
            for row in csv.DictReader(file)
        ]


def write_rows(path: Path, rows: list[Row]) -> Path:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def with_noise(speech: np.ndarray, noise: np.ndarray) -> np.ndarray:
    # Some clips are mostly silence, so the piece is the loudest one.
    looped = np.resize(noise, len(noise) + len(speech))
    energy = np.cumsum(looped**2)
    start = int(np.argmax(energy[len(speech) :] - energy[: -len(speech)]))
    piece = looped[start : start + len(speech)]
    ratio = np.mean(speech**2) / np.mean(piece**2) / 10 ** (SNR_DB / 10)
    return np.asarray(speech + np.sqrt(ratio) * piece)


def in_room(speech: np.ndarray, response: np.ndarray) -> np.ndarray:
    """With the room's tail after the speech, as a recording would have it."""
    wet = scipy.signal.fftconvolve(speech, response)[: len(speech) + RATE // 2]
    return np.asarray(wet * np.sqrt(np.sum(speech**2) / np.sum(wet**2)))


def changed(
    rows: list[Row], change: Callable[[np.ndarray, np.ndarray], np.ndarray], sounds: Path, to: Path
) -> list[Row]:
    """Each utterance with one of the folder's sounds, which take turns."""
    files = sorted(sounds.iterdir())
    random.Random(0).shuffle(files)
    to.mkdir(exist_ok=True)
    result = []
    for number, row in enumerate(rows):
        audio = change(read_audio(row["source"]), read_audio(files[number % len(files)]))
        soundfile.write(to / f"{number}.wav", audio, RATE, subtype="FLOAT")
        result.append({**row, "source": str(to / f"{number}.wav")})
    return result


def words_of(text: str) -> list[str]:
    return re.findall(r"\w[\w'-]{3,}", text)


def with_hotwords(rows: list[Row], training: list[Row], speech: list[Row]) -> list[Row]:
    """A rare word is one that training never has. Distractors are the rare words of `speech`."""
    known = {word.lower() for row in training for word in words_of(row["target"])}
    rare = {word for row in speech for word in words_of(row["target"]) if word.lower() not in known}
    chooser = random.Random(0)
    result = []
    for row in rows:
        others = sorted(word for word in rare if word.lower() not in row["target"].lower())
        listed = sorted(rare & set(words_of(row["target"]))) + chooser.sample(others, DISTRACTORS)
        chooser.shuffle(listed)
        result.append({**row, "hotwords": ", ".join(listed)})
    return result


def with_faults(rows: list[Row], count: int, seed: int) -> list[Row]:
    """In turn: another's text, the first half of the words, and half of another's words added."""
    chooser = random.Random(seed)
    result = [dict(row) for row in rows]
    long_enough = [row for row in result if len(row["target"].split()) > 1]
    for number, row in enumerate(chooser.sample(long_enough, count)):
        own = row["target"].split()
        other = chooser.choice([r for r in rows if r["target"] != row["target"]])["target"].split()
        faults = {
            "swapped": other,
            "cut": own[: (len(own) + 1) // 2],
            "lengthened": own + other[: (len(other) + 1) // 2],
        }
        row["fault"] = list(faults)[number % len(faults)]
        row["target"] = " ".join(faults[row["fault"]])
    return result
