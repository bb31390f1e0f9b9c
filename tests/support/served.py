"""The composed model that other runtimes serve."""

from pathlib import Path

from tests.support.harness import Run, shardvox, train


def train_voxtral(
    encoder: str | Path, decoder: Path, manifest: Path, folder: Path, *settings: str, steps: int
) -> Run:
    """From the config that `init` writes for a new composed model."""
    words = [f"model.decoder={decoder}", "data.valid_fraction=0", f"train.max_steps={steps}"]
    words += ["lora.rank=8", "lora.targets=all-linear,encoder.all-linear", "train.precision=fp32"]
    config = folder / "run.toml"
    config.write_text(
        shardvox("init", encoder, manifest, *words, "optim.lr=5e-3", *settings).stdout
    )
    return train(config, folder / "run")
