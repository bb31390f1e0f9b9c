"""Error rates over several seeds, with intervals from resampling both clips and seeds."""

from dataclasses import dataclass

import jiwer
import numpy as np

from tools.peers.peer_whisper import plain

RESAMPLES = 2000
PERCENTILES = (2.5, 97.5)


@dataclass(frozen=True)
class Errors:
    edits: np.ndarray  # [seeds, clips]
    lengths: np.ndarray  # [clips], of the references

    @staticmethod
    def count(references: list[str], runs: list[list[str]], by_character: bool) -> "Errors":
        """Case and punctuation do not count, nor do spaces when scoring by character."""

        def units(text: str) -> list[str]:
            words = plain(text).split()
            return list("".join(words)) if by_character else words

        def edits(reference: str, hypothesis: str) -> int:
            found = jiwer.process_words(" ".join(units(reference)), " ".join(units(hypothesis)))
            return int(found.substitutions + found.deletions + found.insertions)

        table = [[edits(*pair) for pair in zip(references, run, strict=True)] for run in runs]
        return Errors(np.array(table), np.array([len(units(text)) for text in references]))

    def rate(self) -> float:
        return float(self.edits.mean(0).sum() / self.lengths.sum())

    def rates_of_seeds(self) -> list[float]:
        return list(self.edits.sum(1) / self.lengths.sum())

    def resampled_rates(self) -> np.ndarray:
        """Every system on one set of clips gets the same draws of them, so ratios are paired."""
        seeds, clips = self.edits.shape
        drawn_clips = np.random.default_rng(0).integers(clips, size=(RESAMPLES, clips))
        drawn_seeds = np.random.default_rng().integers(seeds, size=(RESAMPLES, seeds))
        edits = np.take_along_axis(self.edits[drawn_seeds].mean(1), drawn_clips, axis=1)
        return np.asarray(edits.sum(1) / self.lengths[drawn_clips].sum(1))


def rate_with_interval(errors: Errors) -> str:
    low, high = 100 * np.percentile(errors.resampled_rates(), PERCENTILES)
    return f"{errors.rate():.1%} ({low:.1f}–{high:.1f})"


def reduction_with_interval(errors: Errors, baseline: Errors) -> str:
    """The share of the baseline's errors that are gone."""
    reductions = 1 - errors.resampled_rates() / baseline.resampled_rates()
    low, high = 100 * np.percentile(reductions, PERCENTILES)
    return f"{1 - errors.rate() / baseline.rate():.0%} ({low:.0f} to {high:.0f})"
