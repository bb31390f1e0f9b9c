"""What Shardvox and its peer share in a race: the clips, the batches and the clock."""

import random
from dataclasses import dataclass

from tools.harness.filler import Clip
from tools.harness.runs import Figures

# Each is one token after a space, so a transcript has as many tokens as a real one would.
WORDS = ["the", "gate", "it", "now", "world", "two", "three", "end"]
FEWEST_TOKENS_PER_SECOND, MOST_TOKENS_PER_SECOND = 2.5, 4.5
BATCHES_GROUPED_BY_LENGTH = 4  # the default of data.length_window
LEARNING_RATE = 1e-4
WHISPER_LORA_RANK = 32  # that of configs/whisper.toml
# Both sides' default, 16, overflows for the first steps, and a skipped step does less work.
INITIAL_SCALE_POWER = 8


@dataclass(frozen=True)
class Workload:
    """Steps over distinct clips, so that each step reads new audio and meets new shapes."""

    batch_size: int
    warm_up_steps: int
    timed_steps: int
    shortest_seconds: float
    longest_seconds: float

    @property
    def steps(self) -> int:
        return self.warm_up_steps + self.timed_steps

    def clips(self) -> list[Clip]:
        """In the order of training. Grouping by length spares the peer most of its padding."""
        rng = random.Random(0)
        batches: list[list[Clip]] = []
        while len(batches) < self.steps:
            count = BATCHES_GROUPED_BY_LENGTH * self.batch_size
            clips = sorted(self.draw_clip(rng) for _ in range(count))
            group = [clips[i : i + self.batch_size] for i in range(0, count, self.batch_size)]
            batches += rng.sample(group, len(group))
        return [clip for batch in batches[: self.steps] for clip in batch]

    def draw_clip(self, rng: random.Random) -> Clip:
        seconds = rng.uniform(self.shortest_seconds, self.longest_seconds)
        tokens = round(seconds * rng.uniform(FEWEST_TOKENS_PER_SECOND, MOST_TOKENS_PER_SECOND))
        return seconds, " ".join(rng.choices(WORDS, k=tokens))

    def timed_total(self, steps: list[Figures], figure: str) -> float:
        """A sum, since a median would hide the steps that stall on a new shape or on data."""
        return float(sum(step[figure] for step in steps[self.warm_up_steps :]))

    def audio_per_second(self, steps: list[Figures]) -> float:
        return self.timed_total(steps, "audio_seconds") / self.timed_total(steps, "step_seconds")
