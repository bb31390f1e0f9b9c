"""The composed model that other runtimes serve."""

from pathlib import Path

from tests.support.harness import Run, shardvox, train


def train_voxtral(
    encoder: str | Path, decoder: Path, manifest: Path, folder: Path, *settings: str, steps: int
) -> Run:
    """From the config that `init` writes for a composed model that llama.cpp is to serve."""
    words = [f"model.decoder={decoder}", "data.valid_fraction=0", f"train.max_steps={steps}"]
    words += ["model.projector.kind=voxtral", "data.batch_size=16", "train.precision=fp32"]
    config = folder / "run.toml"
    config.write_text(
        shardvox("init", encoder, manifest, *words, "optim.lr=5e-3", *settings).stdout
    )
    return train(config, folder / "run")
