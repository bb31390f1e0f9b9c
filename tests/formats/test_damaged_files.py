"""PyTorch files whose bytes have changed, and shards that do not belong together."""

import os
import shutil
import zipfile
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from tests.support.harness import refused, shardvox, train


def damage(path: Path, member: str) -> None:
    """Flips a bit in the member's middle, and keeps the file's size and time."""
    before, content = path.stat(), bytearray(path.read_bytes())
    with zipfile.ZipFile(path) as archive:
        data = archive.read(next(name for name in archive.namelist() if name.endswith(member)))
    content[content.index(data) + len(data) // 2] ^= 1
    path.write_bytes(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def projector_of(toy: Path) -> dict[str, torch.Tensor]:
    weights = load_file(toy / "projector.safetensors")
    return {"projector." + name.removeprefix("projector."): each for name, each in weights.items()}


def save_shards(folder: Path, weights: dict[str, torch.Tensor], steps: list) -> Path:
    """As DeepSpeed's stage 2 does after step 3, with a rank for each of Adam's `steps`."""
    folder.mkdir()
    shapes = {name: each.shape for name, each in weights.items()}
    model = {"module": {}, "param_shapes": [shapes], "dp_world_size": len(steps)}
    model |= {"global_steps": 3, "skipped_steps": 0}
    torch.save(model, folder / "mp_rank_00_model_states.pt")
    flat = torch.cat([each.flatten() for each in weights.values()])
    for rank, (part, step) in enumerate(zip(flat.chunk(len(steps)), steps, strict=True)):
        zero = {"single_partition_of_fp32_groups": [part.clone()]}
        zero |= {"base_optimizer_state": {"state": {0: {"step": step}}}}
        name = f"zero_pp_rank_{rank}_mp_rank_00_optim_states.pt"
        torch.save({"optimizer_state_dict": zero}, folder / name)
    return folder


def start_from(toy: Path, out: Path, path: Path) -> list[str | Path]:
    settings = [f"output_dir={out}", f"model.init={path}", "train.max_steps=1"]
    return ["train", toy / "full.toml", *settings]


@pytest.mark.parametrize(
    ("steps", "saying"),
    [
        ([torch.tensor(3.0), torch.tensor(5.0)], "rank_1_mp_rank_00_optim_states.pt from step 5"),
        ([3, 2], "rank_1_mp_rank_00_optim_states.pt from step 2"),
        ([7, 7], "mp_rank_00_model_states.pt is from step 3"),
    ],
    ids=["torch's Adam", "DeepSpeed's Adam", "the model's file"],
)
def test_shards_of_different_steps_are_refused(
    toy: Path, tmp_path: Path, steps: list, saying: str
) -> None:
    folder = save_shards(tmp_path / "saved", projector_of(toy), steps)
    refused(*start_from(toy, tmp_path / "run", folder), saying=saying)


def test_a_shard_loads_until_it_is_damaged(toy: Path, tmp_path: Path) -> None:
    folder = save_shards(tmp_path / "saved", projector_of(toy), [3, 3])
    shardvox(*start_from(toy, tmp_path / "whole", folder))
    damage(folder / "zero_pp_rank_1_mp_rank_00_optim_states.pt", "data/0")
    saying = "zero_pp_rank_1_mp_rank_00_optim_states.pt is damaged"
    refused(*start_from(toy, tmp_path / "run", folder), saying=saying, ranks=2)


def test_a_large_storage_is_checked_again_once_its_file_changes(toy: Path, tmp_path: Path) -> None:
    decoder = shutil.copytree(toy / "decoder", tmp_path / "decoder")
    weights = load_file(decoder / "model.safetensors")
    (decoder / "model.safetensors").unlink()
    sizes = [each.numel() for each in weights.values()]
    storage = torch.cat([*(each.flatten() for each in weights.values()), torch.rand(2**19)])
    parts = storage[: sum(sizes)].split(sizes)
    views = {
        name: part.view(weights[name].shape) for name, part in zip(weights, parts, strict=True)
    }
    torch.save(views, decoder / "pytorch_model.bin")
    settings = [f"model.decoder={decoder}", "train.max_steps=1"]
    cache = {"SHARDVOX_CACHE": str(tmp_path / "cache")}
    train(toy / "full.toml", tmp_path / "whole", *settings, env=cache)
    assert len(list(tmp_path.glob("cache/checked/*/[!.]*"))) == 1
    damage(decoder / "pytorch_model.bin", "data/0")
    words = ["train", toy / "full.toml", f"output_dir={tmp_path / 'run'}", *settings]
    refused(*words, env=cache, saying="does not match its CRC")


def test_a_file_that_was_saved_without_checksums_loads(toy: Path, tmp_path: Path) -> None:
    torch.serialization.set_crc32_options(False)
    try:
        torch.save(projector_of(toy), tmp_path / "model.pt")
    finally:
        torch.serialization.set_crc32_options(True)
    shardvox(*start_from(toy, tmp_path / "run", tmp_path / "model.pt"))


@pytest.mark.skipif(shutil.which("rclone") is None, reason="rclone is not installed")
def test_the_copy_of_a_remote_serves_only_as_a_whole_sync_left_it(
    toy: Path, tmp_path: Path
) -> None:
    remote = shutil.copytree(toy / "decoder", tmp_path / "remote")
    env = {"RCLONE_CONFIG": "/dev/null", "RCLONE_CONFIG_STORE_TYPE": "local"}
    env["SHARDVOX_CACHE"] = str(tmp_path / "cache")
    words = ["plan", toy / "full.toml", f"model.decoder=store:{remote}"]
    shardvox(*words, env=env)
    shutil.rmtree(remote)
    assert "the cached copy is used" in shardvox(*words, env=env).stderr
    (config,) = tmp_path.glob("cache/remote/*/config.json")
    config.write_text(config.read_text() + "\n")  # as if a sync had broken off after this file
    refused(*words, env=env, saying="cannot fetch")
