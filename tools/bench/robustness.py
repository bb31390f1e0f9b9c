"""Whisper in noise and rooms, on no speech, with hotwords, blended, and as an auditor of labels."""

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any

from tools.bench import conditions
from tools.harness.runs import ROOT, mpirun, print_table, read_metrics, run_quietly

SPEECH = ROOT.parent / "shared/speech"
STOCK = "openai/whisper-tiny"
AUGMENTATION = [
    f"augment.noise={SPEECH / 'noise/train'}",
    f"augment.rooms={SPEECH / 'rooms/train'}",
    "augment.no_speech_share=0.1",
    "augment.hotword_share=0.5",
]
NOISE_CLIPS = 80
FAULTS = 20
LONGEST_RUN_SECONDS = 7200


def shardvox(*words: str | Path) -> str:
    return run_quietly([*mpirun(2, LONGEST_RUN_SECONDS), "shardvox", *map(str, words)])


def scores(
    model: str | Path, *words: str | Path, normalize: str = "lowercase,punctuation"
) -> list[dict[str, Any]]:
    options = ["--json", f"score.normalize={normalize}", "data.allow_empty=true"]
    return [json.loads(line) for line in shardvox("eval", model, *words, *options).splitlines()]


def tuned(args: argparse.Namespace, name: str, settings: list[str]) -> Path:
    """`init`'s config on all the training clips. A finished run is not trained again."""
    config: Path = args.work / f"{name}.toml"
    # Augmented speech takes longer to learn, and the plain model gets as many steps.
    fixed = ["data.language=nl", "data.valid_fraction=0", "train.epochs=4"]
    config.write_text(shardvox("init", STOCK, SPEECH / "dutch/train.csv", *fixed, *settings))
    shardvox("train", config, f"output_dir={config.with_suffix('')}")
    return config.with_suffix("") / "final"


def write_conditions(args: argparse.Namespace) -> list[Path]:
    sounds = "test" if args.split == "test" else "train"
    noise, rooms = SPEECH / "noise" / sounds, SPEECH / "rooms" / sounds
    clean = conditions.read_rows(SPEECH / f"dutch/{args.split}.csv")
    training = conditions.read_rows(SPEECH / "dutch/train.csv")
    files = sorted(noise.iterdir())
    no_speech = [{"source": str(f), "target": ""} for f in files[:: len(files) // NOISE_CLIPS]]
    sets = {
        "clean": clean,
        "noise": conditions.changed(clean, conditions.with_noise, noise, args.work / "noise"),
        "rooms": conditions.changed(clean, conditions.in_room, rooms, args.work / "rooms"),
        "listed": conditions.with_hotwords(clean, training, clean),
        "no-speech": no_speech,
        "no-speech-listed": conditions.with_hotwords(no_speech, training, clean),
    }
    return [conditions.write_rows(args.work / f"{name}.jsonl", rows) for name, rows in sets.items()]


def table(args: argparse.Namespace) -> None:
    manifests = write_conditions(args)
    models: dict[str, str | Path] = {
        "Stock": STOCK,
        "Plainly tuned": tuned(args, "plain", []),
        "Augmented": tuned(args, "augmented", AUGMENTATION),
    }
    rows = []
    for name, model in models.items():
        # So that the first two are not made to write something for no speech.
        clean, noise, rooms, listed, *silent = scores(
            model, *manifests, "data.language=nl", "model.no_speech=true"
        )
        rates = [f"{each['wer']:.1%}" for each in (clean, noise, rooms, listed)]
        hotwords = listed["hotwords"]
        recall = f"{hotwords['recalled']} of {hotwords['spoken']}"
        leaks = f"{hotwords['with_distractor']} of {hotwords['utterances']}"
        texts = [f"{each['no_speech']['with_text']} of {each['utterances']}" for each in silent]
        rows.append([name, *rates, recall, leaks, *texts])
    head = ["", "Clean", "Noise", "Rooms", "With a list", "Recall", "With a distractor"]
    print_table([*head, "Text for no speech", "And with a list"], rows)
    steps = [line for line in read_metrics(args.work / "augmented") if "loss" in line][1:]
    waited = sum(line["data_seconds"] for line in steps)
    share = waited / sum(line["step_seconds"] for line in steps)
    print(f"The augmented run waited for data for {share:.3%} of its time.\n")


def blends(args: argparse.Namespace) -> None:
    model = tuned(args, "plain", [])
    rows = []
    for share in args.shares:
        blend = f"--blend={share}"
        (dutch,) = scores(model, SPEECH / f"dutch/{args.split}.csv", blend, "data.language=nl")
        # AN4 spells out its numbers, which Whisper writes in digits.
        words: list[str | Path] = [SPEECH / "an4" / args.split, blend, "data.language=en"]
        (english,) = scores(model, *words, normalize="whisper_english")
        rows.append([share, f"{dutch['wer']:.1%}", f"{english['wer']:.1%}"])
    print_table(["Share", "Dutch", "AN4"], rows)


def audit(args: argparse.Namespace) -> None:
    rows = conditions.with_faults(conditions.read_rows(SPEECH / "dutch/train.csv"), FAULTS, seed=0)
    manifest = conditions.write_rows(args.work / "faults.jsonl", rows)
    lines = shardvox("audit", STOCK, manifest, "data.language=nl", "--json").splitlines()
    faults = {row["source"]: row["fault"] for row in rows if "fault" in row}
    ranks: dict[str, list[str]] = {}
    for rank, line in enumerate(lines, start=1):
        if fault := faults.get(json.loads(line)["source"]):
            ranks.setdefault(fault, []).append(str(rank))
    print_table(["Fault", f"Ranks of {len(lines)}"], [[k, ", ".join(v)] for k, v in ranks.items()])


def main() -> None:
    parts = {"table": table, "blends": blends, "audit": audit}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--split", choices=["valid", "test"], default="valid")
    parser.add_argument("--shares", nargs="+", default=["0", "0.25", "0.5", "0.75", "1"])
    parser.add_argument("--work", type=Path, help="a folder to keep the runs in")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        args.work = (args.work or Path(scratch)).absolute()
        args.work.mkdir(exist_ok=True)
        for part in args.parts:
            parts[part](args)


if __name__ == "__main__":
    main()
