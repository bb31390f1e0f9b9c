"""Whisper's speed beside Transformers + PEFT's, and its transcripts beside transformers'."""

import argparse
import csv
import json
import sys
import tempfile
from pathlib import Path
from statistics import median

import jiwer

from tools.harness.runs import ROOT, Figures, first_steps, mpirun, print_table, run_quietly
from tools.peers import peer_whisper


def peer(args: argparse.Namespace, model: str | Path, *options: str) -> Figures:
    words = [sys.executable, "-m", "tools.peers.peer_whisper", str(model), *options]
    figures: Figures = json.loads(run_quietly([*words, f"--language={args.language}"]))
    return figures


def first_config(args: argparse.Namespace, config: Path, *settings: str) -> Path:
    manifest = str(args.corpus / "train.csv")
    config.write_text(run_quietly(["shardvox", "init", args.model, manifest, *settings]))
    return config


def speed(args: argparse.Namespace, work: Path) -> None:
    """Clips a second with the same adapters at each window, in rounds that alternate."""
    config = first_config(args, work / "adapters.toml", "lora.rank=32", "data.valid_fraction=0")
    rows = []
    # At their own length clips differ in cost, so only a whole epoch gives both the same work.
    epoch = (len((args.corpus / "train.csv").read_text().splitlines()) - 1) // 16
    batch_and_steps = {"own": (16, epoch), "30s": (4, 3)}
    for precision in args.peer:
        for window in args.windows:
            batch, steps = batch_and_steps[window]
            ours, theirs = [], []
            for number in range(args.rounds):
                settings = [f"window.whole_share={int(window == '30s')}", "window.joined_share=0"]
                settings += ["window.finish_steps=0", "valid.at_start=false"]
                settings += [f"data.batch_size={batch}", f"train.precision={precision}"]
                out = work / f"{precision}-{window}-{number}"
                lines = first_steps([*mpirun(2), "shardvox"], config, out, settings, steps)[1:]
                ours.append(batch * len(lines) / sum(line["step_seconds"] for line in lines))
                options = [f"--train={args.corpus / 'train.csv'}", f"--precision={precision}"]
                options += [f"--window={window}", f"--batch-size={batch}", f"--steps={steps}"]
                theirs.append(peer(args, args.model, *options)["clips_per_second"])
            ratios = [a / b for a, b in zip(ours, theirs)]
            cells = [
                f"{median(each):.2f} ({min(each):.2f}–{max(each):.2f})"
                for each in (ours, theirs, ratios)
            ]
            rows.append([precision, window, *cells])
    print_table(["Precision", "Window", "Shardvox, clips/s", "PEFT, clips/s", "Ratio"], rows)


def agreement(args: argparse.Namespace, _work: Path) -> None:
    """The stock model's greedy transcripts of the validation clips, beside transformers'."""
    manifest = args.corpus / "valid.csv"
    with manifest.open() as file:
        files = [str(args.corpus / row["file_name"]) for row in csv.DictReader(file)]
    clips = peer_whisper.read(manifest)
    said = [peer_whisper.plain(text) for _, text in clips]
    theirs = peer_whisper.Whisper(args.model, args.language).both_transcripts(clips)
    rows = []
    for timestamps, expected in theirs.items():
        settings = [f"data.language={args.language}", f"decode.timestamps={json.dumps(timestamps)}"]
        lines = run_quietly(["shardvox", "transcribe", args.model, *files, *settings, "--json"])
        ours = [json.loads(line)["text"] for line in lines.splitlines()]
        differing = [(a, b) for a, b in zip(ours, expected, strict=True) if a.split() != b.split()]
        for own, other in differing:
            print(f"Shardvox: {own!r}\ntransformers: {other!r}", file=sys.stderr)
        same = len(ours) - len(differing)
        wer = jiwer.wer(said, [peer_whisper.plain(text) for text in expected])
        rows.append(["With" if timestamps else "Without", str(same), f"{wer:.1%}"])
    print_table([f"{args.model}, timestamps", f"The same, of {len(files)}", "Its WER"], rows)


def main() -> None:
    parts = {"speed": speed, "agreement": agreement}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--model", default="openai/whisper-tiny")
    parser.add_argument("--corpus", type=Path, default=ROOT.parent / "shared/speech/dutch")
    parser.add_argument("--language", default="nl")
    parser.add_argument("--peer", nargs="*", choices=["fp32", "bf16"], default=["fp32", "bf16"])
    parser.add_argument("--windows", nargs="+", choices=["own", "30s"], default=["own", "30s"])
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        for part in args.parts:
            parts[part](args, Path(work))


if __name__ == "__main__":
    main()
