"""What an adapter has learnt survives a second phase, whatever its config says of the scale."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.conftest import made_once
from tests.support import pytorch
from tests.support.harness import Run, near, refused, train

FIRST = ["lora.rank=3", "lora.alpha=24", "lora.modules=[{match='v_proj', rank=5, alpha=7}]"]
OTHER_SCALES = [
    ["lora.alpha=6"],
    ["lora.rslora=true", "lora.modules=[{match='v_proj', alpha=1}, {match='up_proj', alpha=9}]"],
]


def phase(toy: Path, out: Path, *settings: str) -> Run:
    """On one batch, so that a first loss shows where a run starts."""
    words = [f"data.train={toy / 'held.jsonl'}", "lora.init_from=[]", "optim.lr=3e-3"]
    return train(toy / "lora.toml", out, *words, "train.max_steps=1", *settings)


def trained(toy: Path, factory: pytest.TempPathFactory, init: str) -> tuple[Path, list[float]]:
    """The model after three steps, with the loss of a fourth."""

    def make(folder: Path) -> None:
        words = [*FIRST, f"lora.init={init}", "model.freeze=*"]
        run = phase(toy, folder / "run", *words, "train.max_steps=3")
        shutil.copytree(run.final, folder / "model")
        phase(toy, run.folder, *words, "train.max_steps=4")

    folder = made_once(factory, f"first-{init}", make)
    losses = Run(folder / "run").losses
    assert losses[3] < losses[0] - 0.1
    return folder / "model", losses[3:]


def with_projector(toy: Path, file: Path, more: str = "") -> str:
    return f"model.init=['{toy / 'projector.safetensors'}', {{path='{file}'{more}}}]"


@pytest.mark.parametrize("init", ["default", "pissa"])
def test_model_from_starts_at_the_first_phases_loss(
    toy: Path, tmp_path: Path, tmp_path_factory: pytest.TempPathFactory, init: str
) -> None:
    model, loss = trained(toy, tmp_path_factory, init)
    for index, words in enumerate([[], [*FIRST, f"lora.init={init}"], *OTHER_SCALES]):
        run = phase(toy, tmp_path / str(index), f"model.from={model}", *words)
        assert run.losses == near(loss)
    assert json.loads((run.final / "model.json").read_text())["adapters"]["decoder"]["rslora"]


@pytest.mark.parametrize("source", ["init_from", "PEFT's file", "our file"])
def test_so_do_factors_from_a_folder_or_a_file(
    toy: Path, tmp_path: Path, tmp_path_factory: pytest.TempPathFactory, source: str
) -> None:
    model, loss = trained(toy, tmp_path_factory, "pissa" if source == "our file" else "default")
    file = model / "adapter/adapter_model.safetensors"
    start = {
        "init_from": f"lora.init_from={model / 'adapter'}",
        "PEFT's file": with_projector(toy, file, ", scope_map={''='decoder'}"),
        "our file": f"model.init={model / 'model.safetensors'}",
    }[source]
    for index, words in enumerate([["lora.rank=3"], *OTHER_SCALES]):
        assert phase(toy, tmp_path / str(index), start, *words).losses == near(loss)


def test_a_second_phase_does_not_load_the_first_ones_starting_files_again(
    toy: Path, tmp_path: Path
) -> None:
    words = [f"lora.init_from={toy / 'adapter'}"]
    whole = phase(toy, tmp_path / "whole", *words, "train.max_steps=3").losses
    model = phase(toy, tmp_path / "first", *words, "train.max_steps=2").final
    model = phase(
        toy, tmp_path / "second", *words, f"model.from={model}", "train.max_steps=0"
    ).final
    assert phase(toy, tmp_path / "third", *words, f"model.from={model}").losses == near(whole[2:])

    words = ["prepare", str(toy / "lora.toml"), f"model.from={model}"]
    refused(*words, f"lora.init_from={model / 'adapter'}", saying="has an adapter already")
    projector = {k: v + 1 for k, v in load_file(toy / "projector.safetensors").items()}
    save_file(projector, other := tmp_path / "other.safetensors")
    run = phase(toy, tmp_path / "other", words[2], f"model.init={other}", "train.max_steps=0")
    torch.testing.assert_close(load_file(run.final / "model.safetensors"), projector)


def test_a_files_trained_factors_win_over_a_start_for_new_ones(toy: Path, tmp_path: Path) -> None:
    start = f"lora.init_from={toy / 'adapter'}"
    loss = phase(toy, tmp_path / "whole", start, "train.max_steps=3").losses[2:]
    weights = pytorch.read_model(phase(toy, tmp_path / "run", start, "train.max_steps=2").final)
    torch.save(weights, alone := tmp_path / "alone.pt")
    base = load_file(toy / "decoder/model.safetensors")
    torch.save(weights | {f"decoder.{k}": v for k, v in base.items()}, whole := tmp_path / "all.pt")

    assert phase(toy, tmp_path / "a", f"model.init={alone}", start).losses == near(loss)
    for init in ("pissa", "lora_ga"):
        run = phase(toy, tmp_path / init, f"model.init={whole}", f"lora.init={init}")
        assert run.losses == near(loss)
    words = ["prepare", str(toy / "lora.toml"), f"model.init={alone}"]
    refused(*words, "lora.init_from=[]", "lora.init=pissa", saying="without the weight under it")
    refused(*words, "lora.alpha=5", saying="whose alpha is 32")
