import re
from pathlib import Path

import pytest

from tests.support.harness import shardvox, train
from tools.bench.runs import ROOT


def test_the_table_of_settings_is_the_programs_own() -> None:
    assert shardvox("config").stdout in (ROOT / "docs/configuration.md").read_text()


@pytest.mark.parametrize(
    "recipe", sorted((ROOT / "configs").glob("*.toml")), ids=lambda path: path.stem
)
def test_each_recipe_trains(toy: Path, tmp_path: Path, recipe: Path) -> None:
    stand_ins = [
        f"model.encoder={toy / 'encoder'}",
        f"model.decoder={toy / 'decoder'}",
        f"data.train={toy / 'held.jsonl'}",
    ]
    assert len(train(recipe, tmp_path / "run", *stand_ins, "train.max_steps=1").steps) == 1


def test_links_lead_somewhere() -> None:
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
