import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import soundfile

from tests.support.harness import refused, shardvox, train
from tools.harness.runs import ROOT


def test_the_table_of_settings_is_the_programs_own() -> None:
    assert shardvox("config").stdout in (ROOT / "docs/configuration.md").read_text()


@pytest.mark.parametrize(
    "recipe", sorted((ROOT / "configs").glob("*.toml")), ids=lambda path: path.stem
)
def test_each_recipe_trains(
    toy: Path, speech_llms: dict, whispers: dict, tmp_path: Path, recipe: Path
) -> None:
    pretrained = tomllib.loads(recipe.read_text())["model"].get("pretrained")
    stand_ins = [
        f"data.train={toy / 'held.jsonl'}",
        f"data.valid={toy / 'few.jsonl'}",
        "decode.max_tokens_per_second=0",
    ]
    if pretrained:
        folder = {**speech_llms, "whisper": whispers["turbo"]}[recipe.stem]
        stand_ins.append(f"model.pretrained={folder / 'model'}")
        stand_ins += ["data.language=nl"] * (recipe.stem == "whisper")
    else:
        stand_ins += [f"model.{part}={toy / part}" for part in ("encoder", "decoder")]
    assert len(train(recipe, tmp_path / "run", *stand_ins, "train.max_steps=1").steps) == 1


def test_links_lead_somewhere() -> None:
    for page in [*ROOT.glob("*.md"), *(ROOT / "docs").glob("*.md")]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"


def test_every_subcommand_has_an_example() -> None:
    names = re.findall(r"^  ([a-z-]+) ", shardvox("--help").stdout.split("Subcommands:")[1], re.M)
    assert len(names) == 13
    for name in names:
        assert re.search(f"Example:\\s+.*shardvox {name}", shardvox(name, "--help").stdout)
    assert re.fullmatch(r"shardvox \d+\.\d+\.\d+\n", shardvox("--version").stdout)


def test_doctor_reports_every_rank_and_collective_and_leaves_nothing(tmp_path: Path) -> None:
    report = json.loads(
        shardvox("doctor", "--json", f"output_dir={tmp_path / 'a/b'}", ranks=3).stdout
    )
    assert len(report["ranks"]) == 3
    assert report["output_dir_is_shared"]
    assert [rate > 0 for rate in report["collectives"].values()] == [True] * 4
    assert "Open MPI" in report["versions"]["MPI"]
    assert not list(tmp_path.iterdir())
    assert "/proc cannot be written" in shardvox("doctor", "output_dir=/proc/run").stdout


def blocks(page: str, language: str) -> list[str]:
    return re.findall(f"```{language}\n(.*?)```", (ROOT / page).read_text(), re.S)


@pytest.mark.parametrize(
    ("page", "shell_blocks"),
    [
        ("README.md", slice(1, None)),
        pytest.param("docs/tutorial.md", slice(None), marks=pytest.mark.reference),
        ("docs/python.md", slice(0)),
    ],
)
def test_the_commands_shown_work_as_written(
    toy: Path, whispers: dict, tmp_path: Path, page: str, shell_blocks: slice
) -> None:
    """A folder with the hub's name stands in for the model. CI itself runs `./run test`."""
    shutil.copytree(whispers["turbo"] / "model", tmp_path / "openai/whisper-tiny")
    (tmp_path / "audio").mkdir()
    soundfile.write(
        tmp_path / "audio/u1.wav", soundfile.read(toy / "audio/00000.wav", frames=8000)[0], 16000
    )
    (table,) = blocks("README.md", "csv")
    (tmp_path / "test.csv").write_text(table)
    (tmp_path / "train.csv").write_text(table + 3 * table.splitlines(keepends=True)[1])
    env = {
        **os.environ,
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "MPIEXEC_TIMEOUT": "120",
        "PYTHONPATH": str(ROOT / "tools/python"),
    }
    shell, python = "".join(blocks(page, "sh")[shell_blocks]), "".join(blocks(page, "python"))
    for words in (["bash", "-euc", shell], [sys.executable, "-c", python]):
        subprocess.run(words, cwd=tmp_path, env=env, check=True, timeout=300)
    assert (tmp_path / "my-model/model.safetensors").exists()


def test_every_config_shown_has_valid_keys(tmp_path: Path) -> None:
    keys = re.findall(r"^\| `(\S+)`", shardvox("config").stdout, re.M)
    for page in sorted(ROOT.glob("docs/*.md")):
        for config in blocks(str(page), "toml"):
            (tmp_path / "shown.toml").write_text(config)
            refused("train", tmp_path / "shown.toml", "last=1", saying="unknown key last")
        tables = "|".join({key.split(".")[0] for key in keys if "." in key})
        for name in re.findall(rf"`((?:{tables})\.[a-z_.0-9]+)[` =]", page.read_text()):
            suffixes = (".json", ".jsonl", ".csv", ".pt", ".list", ".safetensors", ".gguf")
            is_file = name.endswith(suffixes)
            assert is_file or any(f"{key}.".startswith(f"{name}.") for key in keys), (
                f"{page.name}: {name}"
            )
