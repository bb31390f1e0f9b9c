"""Train with seeded random mixes of features, and compare each with one plain rank."""

import argparse
import random
import shutil
from dataclasses import dataclass
from pathlib import Path

from tools.harness.runs import mpirun, read_metrics, run_shardvox, workload

TOLERANCE = 1e-4
STEPS = 4
LAYOUTS_PER_RECIPE = 3

# A mix takes one entry of each list. These decide what is computed, so the plain rank has them too.
RECIPE_CHOICES = [
    ["", "model.freeze=[]", "model.freeze=encoder,decoder"],
    ["data.batch_size=2", "data.batch_size=5", "data.batch_size=0 data.batch_seconds=45"],
    ["", "data.shuffle=true", "data.shuffle=true data.length_window=1"],
    ["", "augment.speeds=[0.9,1,1.1]", "augment.time_masks=2 augment.frequency_masks=2"],
    ["", "augment.gain_db=[-9,3] augment.telephone_share=0.5", "augment.no_speech_share=0.3"],
    ["", "optim.weight_decay=0.1", "optim.kind=adam optim.weight_decay=0.01"],
    ["", "train.clip_norm=0", "train.clip_norm=0.1"],
    ["", "schedule.warmup_steps=2"],
    ["", "data.valid_fraction=0.02 valid.every_steps=2"],
]
LORA_CHOICES = [
    ["", "lora.dropout=0.2"],
    ["", "lora.targets=encoder.q_proj,encoder.fc1"],
    ["model.freeze=encoder,decoder" + code for code in ("", " model.quantize=nf4")],
]
# These may change the losses only by rounding.
LAYOUT_CHOICES = [
    [
        *(f"zero.stage={stage}" for stage in range(4)),
        "zero.stage=3 zero.offload_parameters=cpu",
        "zero.stage=3 zero.offload_parameters=disk",
        "zero.stage=3 zero.resident_parameters=600KiB",
        "zero.offload_parameters=disk zero.resident_parameters=200KiB",
        "train.memory=auto",
    ],
    ["", "zero.offload_optimizer=cpu", "zero.offload_optimizer=disk"],
    ["", "zero.bucket_elements=3000", "zero.bucket_elements=20000"],
    ["", "zero.prefetch=0", "zero.prefetch=3"],
    ["", "zero.reduce=library"],
    ["", "data.micro_batch_seconds=1", "data.micro_batch_seconds=18"],
    ["", "train.recompute=true", "train.recompute_units=decoder", "zero.unit_major=true"],
    ["", "train.read_loss_late=true"],
    ["", "checkpoint.every_steps=1", "checkpoint.every_steps=1 checkpoint.snapshot=true"],
    ["", "data.workers=1", "data.workers=4"],
]


def draw(choices: list[list[str]], rng: random.Random) -> list[str]:
    return [setting for options in choices for setting in rng.choice(options).split()]


@dataclass
class Job:
    """One start of the program, which trains up to a step."""

    ranks: int
    settings: list[str]

    @staticmethod
    def drawn(rng: random.Random, last_step: int) -> "Job":
        ranks = rng.randint(1, 4)
        shard_ranks = rng.choice([0, *(size for size in range(1, ranks) if ranks % size == 0)])
        own = [f"zero.shard_ranks={shard_ranks}", f"train.max_steps={last_step}"]
        return Job(ranks, [*draw(LAYOUT_CHOICES, rng), *own])


def losses_of(config: Path, out: Path, recipe: list[str], jobs: list[Job]) -> list[float]:
    """Of the steps, and of the last validation if there is one."""
    for job in jobs:
        launcher = mpirun(job.ranks, 120) if job.ranks > 1 else []
        losses = run_shardvox(launcher, config, out, *recipe, *job.settings)["loss"]
    validations = [line["valid_loss"] for line in read_metrics(out) if "valid_loss" in line]
    shutil.rmtree(out)
    return [*losses, *validations[-1:]]


def compare(toy: Path, work: Path, seed: int, layouts: int = LAYOUTS_PER_RECIPE) -> float:
    """Returns the largest difference between the losses, and raises if that is too large."""
    rng = random.Random(seed)
    config = toy / rng.choice(["lora.toml", "full.toml"])
    # A larger eps keeps Adam from turning the rounding in a zero gradient into a full step.
    recipe = [f"seed={seed}", "optim.lr=2e-3", "optim.eps=1e-5", *draw(RECIPE_CHOICES, rng)]
    if config.stem == "lora":
        recipe += draw(LORA_CHOICES, rng)
    plain_job = Job(1, ["zero.stage=0", f"train.max_steps={STEPS}"])
    plain = losses_of(config, work / "plain", recipe, [plain_job])

    largest = 0.0
    for _ in range(layouts):
        resumes = rng.random() < 0.3
        ends = [rng.randrange(1, STEPS), STEPS] if resumes else [STEPS]
        jobs = [Job.drawn(rng, end) for end in ends]
        mixed = losses_of(config, work / "mixed", recipe, jobs)
        differences = [abs(own - other) for own, other in zip(mixed, plain, strict=True)]
        if not all(difference <= TOLERANCE for difference in differences):
            raise RuntimeError(f"{config.name} {recipe} {jobs} gave {mixed}, not {plain}")
        largest = max(largest, *differences)
    return largest


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mixes", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    largest = 0.0
    with workload("toy") as toy:
        for done in range(0, args.mixes, LAYOUTS_PER_RECIPE):
            layouts = min(LAYOUTS_PER_RECIPE, args.mixes - done)
            largest = max(largest, compare(toy, toy, args.seed + done, layouts))
            print(f"{done + layouts} mixes: the losses differ by at most {largest:.1e}", flush=True)


if __name__ == "__main__":
    main()
