"""Clips joined with pauses into one recording, and its score in faster-whisper."""

from dataclasses import dataclass
from pathlib import Path
from statistics import mean

import ctranslate2
import numpy as np

from tools.harness.error_rates import Errors
from tools.peers import runtimes
from tools.peers.peer_whisper import Clip

LONG_SECONDS = 300
PAUSE_SECONDS = 0.4


@dataclass(frozen=True)
class LongScore:
    error_rate: float
    segments: int
    seconds_from_a_pause: float  # the mean over the segments' starts and ends


class LongRecording:
    def __init__(self, clips: list[Clip]) -> None:
        pause = np.zeros(round(PAUSE_SECONDS * runtimes.RATE), np.float32)
        pieces, texts, position = [], [], 0.0
        self.pauses = [(0.0, 0.0)]
        for samples, text in clips:
            if position >= LONG_SECONDS:
                break
            pieces += [samples, pause]
            texts.append(text)
            position += len(samples) / runtimes.RATE + PAUSE_SECONDS
            self.pauses.append((position - PAUSE_SECONDS, position))
        self.audio = np.concatenate(pieces)
        self.reference = " ".join(texts)

    def seconds_from_a_pause(self, time: float) -> float:
        return min(max(start - time, time - end, 0) for start, end in self.pauses)

    def score(self, converted: Path, language: str, by_character: bool) -> LongScore:
        """With its defaults: five beams, timestamps, earlier text, and sampling as a fallback."""
        ctranslate2.set_random_seed(0)
        model = runtimes.load_faster_whisper(converted, "float32")
        segments = list(model.transcribe(self.audio, language=language)[0])
        text = " ".join(segment.text for segment in segments)
        times = [time for segment in segments for time in (segment.start, segment.end)]
        return LongScore(
            Errors.count([self.reference], [[text]], by_character).rate(),
            len(segments),
            mean(map(self.seconds_from_a_pause, times)),
        )
