"""Checkpoints that DeepSpeed itself wrote, on 2 ranks."""

import json
import shutil
from pathlib import Path

import pytest

from tests.conftest import made_once
from tests.support.deepspeed_runs import RUNS, SAVED, STEPS, folder_of
from tests.support.harness import near, refused, train
from tools.harness.runs import ROOT, peer_environment, run_quietly, torchrun

pytestmark = pytest.mark.reference


@pytest.fixture(scope="module")
def saved(toy: Path, tmp_path_factory: pytest.TempPathFactory) -> Path:
    def make(folder: Path) -> None:
        words = [*torchrun(2), "-m", "tests.support.deepspeed_runs", str(toy), str(folder)]
        run_quietly(words, {**peer_environment(), "PYTHONPATH": str(ROOT)})

    return made_once(tmp_path_factory, "deepspeed", make)


def going_on(checkpoint: Path) -> list[str]:
    return [f"model.init=[{{path='{checkpoint}', optimizer=true}}]", f"train.max_steps={STEPS}"]


@pytest.mark.parametrize(("recipe", "stage", "bf16"), RUNS)
def test_a_run_goes_on_with_deepspeeds_own_later_losses(
    toy: Path, saved: Path, tmp_path: Path, recipe: str, stage: int, bf16: bool
) -> None:
    folder = saved / folder_of(recipe, stage, bf16)
    config = toy / f"{recipe}.toml"
    run = train(config, tmp_path / "run", *going_on(folder), "zero.stage=3", ranks=3)
    theirs = json.loads((folder / "losses.json").read_text())
    assert run.column("step") == list(range(SAVED + 1, STEPS + 1))
    assert run.losses == near(theirs[SAVED:], 0.02 if bf16 else 1e-4)


@pytest.mark.parametrize("init", ["default", "pissa", "lora_ga"])
def test_its_adapters_win_over_a_start_for_new_ones(
    toy: Path, saved: Path, tmp_path: Path, init: str
) -> None:
    words = [*going_on(saved / "lora-3"), "lora.init_from=[]", "lora.rank=16", f"lora.init={init}"]
    theirs = json.loads((saved / "lora-3/losses.json").read_text())
    assert train(toy / "lora.toml", tmp_path / "run", *words).losses == near(theirs[SAVED:])


def test_the_adapter_config_beside_a_checkpoint_gives_its_scale(
    toy: Path, saved: Path, tmp_path: Path
) -> None:
    folder = shutil.copytree(saved / "lora-1", tmp_path / "checkpoint-3")
    shutil.copy(toy / "adapter/adapter_config.json", folder)
    words = ["lora.init_from=[]", "lora.alpha=5"]
    run = train(toy / "lora.toml", tmp_path / "run", *words, f"model.init={folder}")
    plain = train(toy / "lora.toml", tmp_path / "plain", f"model.init={saved / 'lora-1'}")
    assert run.losses[:1] == near(plain.losses[:1])
    refused("prepare", toy / "lora.toml", *words, *going_on(folder), saying="whose alpha is 32")


def test_a_run_that_went_on_resumes_from_its_own_checkpoint(
    toy: Path, saved: Path, tmp_path: Path
) -> None:
    for steps in (SAVED + 1, STEPS):
        words = [*going_on(saved / "full-3"), f"train.max_steps={steps}"]
        run = train(toy / "full.toml", tmp_path / "run", *words)
    assert run.losses == near(json.loads((saved / "full-3/losses.json").read_text())[SAVED:])


def test_weights_alone_load_from_the_folder_or_any_of_its_files(
    toy: Path, saved: Path, tmp_path: Path
) -> None:
    """With no base weights at all, so the frozen ones come from the shards too."""
    bare = {part: tmp_path / part for part in ("encoder", "decoder")}
    for part, copy in bare.items():
        shutil.copytree(toy / part, copy, ignore=shutil.ignore_patterns("*.safetensors"))
    tag = f"global_step{SAVED}"
    paths = [saved / "full-2" / tag / "mp_rank_00_model_states.pt", saved / "full-3" / tag]
    paths.append(saved / "full-3" / tag / "zero_pp_rank_1_mp_rank_00_optim_states.pt")
    settings = [*(f"model.{part}={copy}" for part, copy in bare.items()), "train.max_steps=1"]
    losses = [
        train(toy / "full.toml", tmp_path / str(index), f"model.init={path}", *settings).losses[0]
        for index, path in enumerate(paths)
    ]
    assert losses == near([losses[0]] * 3)
    assert losses[0] < json.loads((saved / "full-3/losses.json").read_text())[0] - 0.1


def test_a_missing_shard_or_other_trainable_parameters_are_named(
    toy: Path, saved: Path, tmp_path: Path
) -> None:
    words = ["train", toy / "full.toml", f"output_dir={tmp_path / 'run'}"]
    refused(*words, *going_on(saved / "full-2"), "model.freeze=[]", saying="no optimizer state for")
    frozen = "model.freeze=encoder,decoder"
    refused(*words, *going_on(saved / "full-2"), frozen, saying="that are frozen here")
    refused(*words, *going_on(toy / "projector.safetensors"), saying="needs a DeepSpeed checkpoint")
    refused(*words, *going_on(saved / "full-2"), "train.max_steps=2", saying="leaves none to take")
    for rank, saying in ((0, "lacks rank 0's file"), (1, "2 ranks wrote it")):
        copy = shutil.copytree(saved / "full-3", tmp_path / str(rank))
        next(copy.glob(f"*/zero_pp_rank_{rank}_*_optim_states.pt")).unlink()
        refused(*words, f"model.init={copy}", saying=saying)
