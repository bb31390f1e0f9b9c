"""Whisper's text normalisers, against transformers'."""

import json
import random
import shutil
from pathlib import Path

import pytest
from transformers.models.whisper import english_normalizer as theirs

from tests.support.harness import refused, rows_of, shardvox, write_manifest
from tests.support.texts import TEXTS
from tools.harness.runs import run_quietly

SPELLINGS = {"colour": "color", "organise": "organize"}
ODDITIES = (
    "0 1 7 07 20 100 1,000 2.5 3.0 0.07 1.2.3 $5 $0.5 €20 -4 +1 ¢7 5% 1st 1960s x9y a half and . , "
    "Mr. St Dr. won't can't I'ma y'all gonna he's been she'd gone got isn't we're ' 'll um hmm "
    "[noise] <unk> (aside) ( ) colour Organise Œuvre Straße café Ｆull ΟΔΟΣ İ £ % $ the _ so-so"
)


def sentences() -> list[str]:
    numbers = theirs.EnglishNumberNormalizer()
    common = [*numbers.decimals, *numbers.specials, "hundred", "thousand", "dollars", "cents"]
    pools = [sorted(numbers.words), sorted(common), [*ODDITIES.split(), "and a half"]]
    chooser = random.Random(0)
    return [
        " ".join(chooser.choice(chooser.choice(pools)) for _ in range(chooser.randint(1, 9)))
        for _ in range(20000)
    ]


@pytest.mark.parametrize("step", ["whisper_basic", "whisper_english"])
def test_the_words_are_transformers(tmp_path: Path, step: str) -> None:
    basic = step == "whisper_basic"
    reference = theirs.BasicTextNormalizer() if basic else theirs.EnglishTextNormalizer(SPELLINGS)
    # Ours leaves the digits of other scripts as they are.
    texts = [text.replace("١٢٣", "") for text in TEXTS] + sentences()
    (tmp_path / "spellings").write_text(json.dumps(SPELLINGS))
    (tmp_path / "texts").write_text(json.dumps(texts))
    words = ["normalise", step, str(tmp_path / "spellings"), str(tmp_path / "texts")]
    ours = json.loads(run_quietly(["shardvox-probe", *words]))
    differing = [
        (text, own, reference(text))
        for text, own in zip(texts, ours, strict=True)
        if own.split() != reference(text).split()
    ]
    assert differing[:5] == []


def test_the_spellings_come_from_the_model_or_from_another(whispers: dict, tmp_path: Path) -> None:
    plain = whispers["turbo"] / "model"
    with_file = shutil.copytree(plain, tmp_path / "model")
    (with_file / "normalizer.json").write_text(json.dumps(SPELLINGS))
    row = {**rows_of(whispers["turbo"] / "clips.jsonl")[0], "target": "Twenty one, um, Colour"}
    words = [write_manifest(tmp_path / "m", [row]), "score.normalize=whisper_english"]
    refused("eval", plain, *words, saying="set score.spellings=")
    for model in ([with_file], [plain, f"score.spellings={with_file}"]):
        shardvox("eval", *model, *words, "--hypotheses", tmp_path / "out")
        alignment = json.loads((tmp_path / "out").read_text())["alignment"]
        assert [said for said, _ in alignment if said] == ["21", "color"]
    refused("check-data", words[0], "data.clean=whisper_english", saying="a list of tags")
