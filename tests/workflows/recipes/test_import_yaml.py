"""What `import` makes of YAML's and OmegaConf's own features."""

import tomllib
from pathlib import Path

import pytest
import yaml

from tests.support.harness import refused
from tests.support.recipes import FUNASR, WENET, imported
from tools.harness.capped import capped

LONG = "x" * 50_000


def nested(first: str, level: str, mention: str) -> str:
    """Four levels of ten mentions of the level before."""
    lines = [level.format(n=n, all=", ".join([mention.format(n=n - 1)] * 10)) for n in range(1, 5)]
    return "\n".join([first, *lines])


EXPANDING = {
    "aliases": nested(f"a0: &a0 {LONG}", "a{n}: &a{n} [{all}]", "*a{n}"),
    "aliased keys": nested(f"a0: &a0\n  ? {LONG}\n  : 1", "a{n}: &a{n} [{all}]", "*a{n}"),
    "references": nested(f"a0: {LONG}", 'a{n}: "{all}"', "${{a{n}}}"),
    "lists of references": nested(f"a0: {LONG}", "a{n}: [{all}]", '"${{a{n}}}"'),
    "a long key over many": f"? {LONG}\n: {{{', '.join(f'k{n}: 1' for n in range(9999))}}}",
}


@pytest.mark.parametrize("text", EXPANDING.values(), ids=EXPANDING)
def test_a_short_recipe_cannot_stand_for_a_huge_one(tmp_path: Path, text: str) -> None:
    (tmp_path / "recipe.yaml").write_text(f"{FUNASR}{text}\n")
    usage = capped("shardvox", "import", tmp_path / "recipe.yaml")
    assert (usage.status, "is too large" in usage.log) == (2, True), usage.log[:999]
    assert usage.peak_bytes < 300 * 2**20


@pytest.mark.parametrize("merge", ["{<<: [*a, *b]}", "{lr: 0.003, <<: [*b, *a]}", "{<<: [*c, *a]}"])
def test_a_list_of_merges_gives_what_pyyaml_gives(tmp_path: Path, merge: str) -> None:
    recipe = "model: whisper-tiny\noptim: adamw\na: &a {lr: 0.005}\n"
    recipe += f"b: &b {{lr: 0.007, weight_decay: 0.3}}\nc: &c {{<<: *b}}\noptim_conf: {merge}\n"
    optim = tomllib.loads(imported(tmp_path, recipe).read_text())["optim"]
    assert {key: optim[key] for key in ("lr", "weight_decay")} == yaml.safe_load(recipe)[
        "optim_conf"
    ]


def test_a_merge_of_something_else_is_refused(tmp_path: Path) -> None:
    (tmp_path / "recipe.yaml").write_text("model: whisper-tiny\noptim_conf: {<<: [1]}\n")
    refused("import", tmp_path / "recipe.yaml", saying="recipe.yaml:2: << takes a mapping")


@pytest.mark.parametrize(
    ("recipe", "words", "name"),
    [
        (FUNASR, ["++output_dir=1.10"], "1.10"),
        (FUNASR, ["++output_dir=on"], "on"),
        (WENET, ["--model_dir", "007"], "007"),
        ("model: whisper-tiny\noutput_dir: 1e-4\n", [], "1e-4"),
    ],
    ids=["Hydra", "a truth value", "a flag", "YAML"],
)
def test_a_folder_that_looks_like_a_number_keeps_its_name(
    tmp_path: Path, recipe: str, words: list[str], name: str
) -> None:
    settings = tomllib.loads(imported(tmp_path, recipe, *words).read_text())
    assert Path(settings["output_dir"]).name == name
