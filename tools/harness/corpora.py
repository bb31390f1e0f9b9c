"""Write one of four unlike corpora of real speech as train.csv, valid.csv and test.csv."""

import argparse
import csv
import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

import soundfile

TRAINING_SECONDS = 40 * 60
SCORED_CLIPS = 240
SPEECHOCEAN_VALID_SPEAKERS = 25


@dataclass(frozen=True)
class Clip:
    audio: Path
    text: str
    speaker: str


Splits = dict[str, list[Clip]]


def in_fixed_order(clips: Iterable[Clip]) -> list[Clip]:
    """It is as good as random, and the same on every machine."""
    return sorted(clips, key=lambda clip: hashlib.sha256(clip.audio.name.encode()).digest())


def to_train_on(clips: list[Clip]) -> list[Clip]:
    ends = accumulate(soundfile.info(clip.audio).duration for clip in clips)
    return [clip for clip, end in zip(clips, ends) if end <= TRAINING_SECONDS]


def read_kaldi(root: Path, split: str) -> list[Clip]:
    def table(name: str) -> dict[str, str]:
        lines = (root / split / name).read_text().splitlines()
        return dict(line.split(maxsplit=1) for line in lines)

    texts, speakers = table("text"), table("utt2spk")
    files = table("wav.scp").items()
    return in_fixed_order(Clip(root / file, texts[key], speakers[key]) for key, file in files)


def dutch(root: Path) -> Splits:
    def read(split: str) -> list[Clip]:
        with (root / f"{split}.csv").open() as file:
            rows = list(csv.DictReader(file))
        return [Clip(root / row["file_name"], row["transcription"], "nathalie") for row in rows]

    return {split: read(split) for split in ("train", "valid", "test")}


def an4(root: Path) -> Splits:
    return {split: read_kaldi(root, split) for split in ("train", "valid", "test")}


def speechocean762(root: Path) -> Splits:
    clips = read_kaldi(root, "train")
    held_out = list(dict.fromkeys(clip.speaker for clip in clips))[:SPEECHOCEAN_VALID_SPEAKERS]
    return {
        "train": to_train_on([clip for clip in clips if clip.speaker not in held_out]),
        "valid": [clip for clip in clips if clip.speaker in held_out][:SCORED_CLIPS],
        "test": read_kaldi(root, "test")[:SCORED_CLIPS],
    }


def mboshi(root: Path) -> Splits:
    def clip_of(audio: Path) -> Clip:
        text = audio.with_suffix(".mb.cleaned").read_text().strip()
        return Clip(audio, text, speaker=audio.name.split("_")[0])

    def read(split: str) -> list[Clip]:
        return in_fixed_order(map(clip_of, (root / "full_corpus_newsplit" / split).glob("*.wav")))

    clips = read("train")
    return {
        "train": to_train_on(clips[SCORED_CLIPS:]),
        "valid": clips[:SCORED_CLIPS],
        "test": read("dev")[:SCORED_CLIPS],
    }


READERS = {reader.__name__: reader for reader in (dutch, an4, speechocean762, mboshi)}


def write_manifest(clips: list[Clip], path: Path) -> None:
    with path.open("w", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(["file_name", "transcription", "speaker"])
        rows.writerows([clip.audio.resolve(), clip.text, clip.speaker] for clip in clips)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=READERS)
    parser.add_argument("root", type=Path, help="the corpus's own folder")
    parser.add_argument("out", type=Path, help="a folder for the manifests")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    for split, clips in READERS[args.name](args.root).items():
        write_manifest(clips, args.out / f"{split}.csv")


if __name__ == "__main__":
    main()
