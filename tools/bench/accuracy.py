"""What `init`'s config makes of a Whisper, beside the stock model and a peer with the same time.

A corpus is a folder that `./run bench corpora` wrote. Results are kept in --work, so a benchmark
that was stopped goes on, and the peer's choice of rate is made once.
"""

import argparse
import json
import sys
import time
import tomllib
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from statistics import mean

from tools.harness.error_rates import Errors, rate_with_interval, reduction_with_interval
from tools.harness.long_recording import LongRecording
from tools.harness.runs import Figures, mpirun, print_table, run_quietly
from tools.peers import peer_whisper, runtimes

RANKS = 2
PEER_RECIPES = {
    "LoRA at 1e-3": ["--lr=1e-3"],
    "whole weights at 3e-5": ["--whole-weights", "--lr=3e-5"],
    "whole weights at 1e-4": ["--whole-weights", "--lr=1e-4"],
}


def kept(path: Path, measure: Callable[[], Figures]) -> Figures:
    if not path.exists():
        path.write_text(json.dumps(measure()))
    figures: Figures = json.loads(path.read_text())
    return figures


class Corpus:
    """One model's runs on one corpus."""

    def __init__(self, folder: Path, args: argparse.Namespace) -> None:
        self.folder = folder
        self.model = args.model
        self.by_character = folder.name in args.by_character
        self.work = args.work / folder.name
        self.work.mkdir(parents=True, exist_ok=True)
        self.config = self.work / "run.toml"
        if not self.config.exists():
            words = ["shardvox", "init", self.model, str(folder / "train.csv")]
            self.config.write_text(run_quietly(words))
        self.chosen = tomllib.loads(self.config.read_text())

    @property
    def language(self) -> str:
        return str(self.chosen["data"]["language"])

    def export(self, seed: int) -> Path:
        return self.work / f"export-{seed}"

    def our_seconds(self, seed: int) -> float:
        """The whole of `train`, with its start, its validation and its choice of the result."""

        def train() -> Figures:
            run = self.work / f"run-{seed}"
            words = ["shardvox", "train", str(self.config), f"seed={seed}", f"output_dir={run}"]
            start = time.perf_counter()
            run_quietly([*mpirun(RANKS), *words])
            seconds = time.perf_counter() - start
            run_quietly(["shardvox", "export", f"{run}/final", str(self.export(seed)), "--merge"])
            return {"seconds": seconds}

        return float(kept(self.work / f"trained-{seed}.json", train)["seconds"])

    def in_transformers(self, name: str, split: str, model: str | Path, *options: str) -> list[str]:
        words = [sys.executable, "-m", "tools.peers.peer_whisper", str(model), *options]
        words += [f"--language={self.language}", f"--test={self.folder / split}.csv"]
        path = self.work / f"{name}, {split}.json"
        return list(kept(path, lambda: json.loads(run_quietly(words)))["transcripts"])

    def errors(self, split: str, runs: list[list[str]]) -> Errors:
        references = [text for _, text in peer_whisper.read(self.folder / f"{split}.csv")]
        return Errors.count(references, runs, self.by_character)

    def stock(self, split: str) -> Errors:
        return self.errors(split, [self.in_transformers("stock", split, self.model)])

    def ours(self, split: str, seeds: range) -> Errors:
        runs = []
        for seed in seeds:
            self.our_seconds(seed)
            runs.append(self.in_transformers(f"ours {seed}", split, self.export(seed)))
        return self.errors(split, runs)

    def peer(self, split: str, seeds: range, recipe: str) -> Errors:
        """It gets our precision and our reading of the text, and spends all our time on steps."""
        options = [f"--train={self.folder / 'train.csv'}", *PEER_RECIPES[recipe]]
        if self.chosen["train"]["precision"] == "bf16":
            options.append("--precision=bf16")
        if "lowercase" in self.chosen["data"].get("clean", []):
            options.append("--lowercase")
        runs = []
        for seed in seeds:
            own = [*options, f"--seed={seed}", f"--seconds={self.our_seconds(seed)}"]
            runs.append(self.in_transformers(f"{recipe} {seed}", split, self.model, *own))
        return self.errors(split, runs)

    def long_score(self, name: str, split: str, export: Path) -> Figures:
        def score() -> Figures:
            recording = LongRecording(peer_whisper.read(self.folder / f"{split}.csv"))
            converted = runtimes.convert_for_faster_whisper(export, self.work / f"{name}-{split}")
            return asdict(recording.score(converted, self.language, self.by_character))

        return kept(self.work / f"{name}, {split}, long.json", score)


def rates(corpora: list[Corpus], _args: argparse.Namespace) -> None:
    """The peer's recipes on the validation splits."""
    rows = [
        [recipe, *(f"{corpus.peer('valid', range(1), recipe).rate():.1%}" for corpus in corpora)]
        for recipe in PEER_RECIPES
    ]
    print_table(["The peer, on validation", *(corpus.folder.name for corpus in corpora)], rows)


def clips(corpora: list[Corpus], args: argparse.Namespace) -> None:
    seeds = range(args.seeds)
    rows = []
    for corpus in corpora:
        stock = corpus.stock(args.split)
        ours = corpus.ours(args.split, seeds)
        peer = corpus.peer(args.split, seeds, args.peer)
        rows.append(
            [
                corpus.folder.name,
                f"{mean(map(corpus.our_seconds, seeds)):.0f}",
                *map(rate_with_interval, (stock, peer, ours)),
                *(reduction_with_interval(ours, baseline) for baseline in (stock, peer)),
            ]
        )
        for name, errors in (("peer", peer), ("ours", ours)):
            each = ", ".join(f"{rate:.1%}" for rate in errors.rates_of_seeds())
            print(f"{corpus.folder.name}, {name}: {each}", file=sys.stderr)
    head = ["Corpus", "Time, s", "Stock", "Peer", "Shardvox", "Fewer than stock", "Than the peer"]
    print_table(head, rows)


def long_audio(corpora: list[Corpus], args: argparse.Namespace) -> None:
    stock = args.work / "stock"
    if not stock.exists():
        run_quietly(["shardvox", "export", args.model, str(stock), "--merge"])
    rows = []
    for corpus in corpora:
        corpus.our_seconds(seed=0)
        for name, export in (("stock", stock), ("ours", corpus.export(seed=0))):
            score = corpus.long_score(name, args.split, export)
            cells = [f"{score['error_rate']:.1%}", str(score["segments"])]
            rows.append([corpus.folder.name, name, *cells, f"{score['seconds_from_a_pause']:.2f}"])
    print_table(["Corpus", "Model", "Errors", "Segments", "From a pause, s"], rows)


def main() -> None:
    parts = {"rates": rates, "clips": clips, "long": long_audio}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", nargs="+", type=Path)
    parser.add_argument("--work", type=Path, required=True, help="a folder for one model's results")
    parser.add_argument("--parts", nargs="+", choices=parts, default=["clips", "long"])
    parser.add_argument("--model", default="openai/whisper-tiny")
    parser.add_argument("--split", choices=["valid", "test"], default="valid")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--peer", choices=PEER_RECIPES, default="LoRA at 1e-3")
    parser.add_argument("--by-character", nargs="*", default=["mboshi"], help="folders' names")
    args = parser.parse_args()
    corpora = [Corpus(folder.resolve(), args) for folder in args.corpora]
    for part in args.parts:
        parts[part](corpora, args)


if __name__ == "__main__":
    main()
