import json
import re
import tomllib
from pathlib import Path

import pytest

from tests.support.harness import shardvox, train
from tools.bench.runs import ROOT


def test_the_table_of_settings_is_the_programs_own() -> None:
    assert shardvox("config").stdout in (ROOT / "docs/configuration.md").read_text()


@pytest.mark.parametrize(
    "recipe", sorted((ROOT / "configs").glob("*.toml")), ids=lambda path: path.stem
)
def test_each_recipe_trains(toy: Path, speech_llms: dict, tmp_path: Path, recipe: Path) -> None:
    pretrained = tomllib.loads(recipe.read_text())["model"].get("pretrained")
    stand_ins = [
        f"data.train={toy / 'held.jsonl'}",
        f"data.valid={toy / 'held.jsonl'}",
        "decode.max_tokens_per_second=0",
    ]
    if pretrained:
        stand_ins.append(f"model.pretrained={speech_llms[recipe.stem] / 'model'}")
    else:
        stand_ins += [f"model.{part}={toy / part}" for part in ("encoder", "decoder")]
    assert len(train(recipe, tmp_path / "run", *stand_ins, "train.max_steps=1").steps) == 1


def test_links_lead_somewhere() -> None:
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"


def test_every_subcommand_has_an_example() -> None:
    names = re.findall(r"^  ([a-z-]+) ", shardvox("--help").stdout.split("Subcommands:")[1], re.M)
    assert len(names) == 10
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
