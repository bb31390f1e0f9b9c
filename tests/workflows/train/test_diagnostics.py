"""What a run says at its end. Each warning gets a run that deserves it."""

import json
import re
from pathlib import Path

from tests.support.harness import LAST_STEP, Run, near, rows_of, shardvox, train, write_manifest

WORSE = "is worse than the one that the run started from"
SAME_LOSS = "seems to ignore the audio: its loss"
SAME_TEXT = "validation transcripts are the same"
FORM = "differ mainly in case or punctuation"
SHORT = ["valid.decode=true", "decode.max_tokens_per_second=2", "valid.every_epochs=0"]


def warnings(run: Run) -> set[str]:
    return {text for text in (WORSE, SAME_LOSS, SAME_TEXT, FORM) if text in run.log}


def on(manifest: Path) -> list[str]:
    return [f"data.train={manifest}", f"data.valid={manifest}", "data.allow_overlap=true"]


def test_a_run_that_learns_shows_transcripts_and_its_gain_and_no_warning(
    toy: Path, tmp_path: Path
) -> None:
    settings = [*on(toy / "held.jsonl"), "valid.decode=true", "valid.every_epochs=0"]
    run = train(toy / "full.toml", tmp_path, *settings, "train.max_steps=80")
    before, after = (run.summary[when]["held"]["wer"] for when in ("before", "after"))
    assert after < 0.5 < before
    assert f"held: WER {before:.2%} before, {after:.2%} after" in run.log
    assert run.log.count(f'reference:  "{rows_of(toy / "held.jsonl")[0]["target"]}"') == 2
    assert [line["step"] for line in run.validations] == [80]
    assert warnings(run) == set()


def test_the_start_changes_no_result_and_outlasts_a_resume(toy: Path, tmp_path: Path) -> None:
    config, settings = toy / "lora.toml", [f"data.valid={toy / 'held.jsonl'}", "lora.dropout=0.1"]
    settings.append(LAST_STEP)
    without = train(config, tmp_path / "without", *settings, "valid.at_start=false")
    assert "before" not in without.summary
    first = train(config, tmp_path / "with", *settings, "train.max_steps=2").summary["before"]
    resumed = train(config, tmp_path / "with", *settings, ranks=2)
    assert resumed.losses == near(without.losses)
    assert resumed.summary["before"] == first
    assert re.search(r"held: loss [\d.]+ before, [\d.]+ after", resumed.log)


def test_a_short_window_does_not_change_the_scores_of_the_start(
    whispers: dict, toy: Path, tmp_path: Path
) -> None:
    config, held = whispers["turbo"] / "run.toml", toy / "held.jsonl"
    settings = [*on(held), *SHORT, "train.max_steps=1", "model.freeze=[]", "optim.lr=0", LAST_STEP]
    run = train(config, tmp_path, *settings, "decode.padding_seconds=0.5")
    # The rate is 0, so only the window can tell the two apart.
    before, after = (run.summary[when]["held"]["cer"] for when in ("before", "after"))
    assert before != after
    words = ["eval", run.final, held, "--json", SHORT[1], "decode.padding_seconds=30"]
    assert before == json.loads(shardvox(*words).stdout)["cer"]


def test_a_resume_that_scores_another_way_claims_no_gain(toy: Path, tmp_path: Path) -> None:
    config, settings = toy / "lora.toml", [f"data.valid={toy / 'held.jsonl'}", *SHORT, LAST_STEP]
    assert "before" in train(config, tmp_path, *settings, "train.max_steps=1").summary
    resumed = train(config, tmp_path, *settings, "train.max_steps=2", "score.normalize=lowercase")
    assert "before" not in resumed.summary
    assert " before, " not in resumed.log


def test_a_result_that_is_worse_than_the_start(tuned: Run, toy: Path, tmp_path: Path) -> None:
    config = tmp_path / "phase.toml"
    config.write_text("data.batch_size = 8\noptim.lr = 0.1\ntrain.max_steps = 3\n")
    data = [
        f"data.train={toy / 'few.jsonl'}",
        f"data.valid={toy / 'held.jsonl'}",
        "data.allow_overlap=true",
        LAST_STEP,
    ]
    assert WORSE in warnings(train(config, tmp_path / "run", f"model.from={tuned.final}", *data))


def test_a_model_that_ignores_the_audio(toy: Path, tmp_path: Path) -> None:
    rows = [{**row, "target": "the same"} for row in rows_of(toy / "few.jsonl")]
    data = [
        f"data.train={write_manifest(tmp_path / 'm', rows)}",
        f"data.valid={toy / 'held.jsonl'}",
    ]
    run = train(toy / "full.toml", tmp_path / "run", *data, *SHORT, "train.max_steps=20", ranks=2)
    assert {SAME_LOSS, SAME_TEXT} <= warnings(run)


def test_references_in_another_case(toy: Path, tmp_path: Path) -> None:
    rows = [{**row, "target": "a b"} for row in rows_of(toy / "held.jsonl")]
    shouted = write_manifest(tmp_path / "v", [{**row, "target": "A B!"} for row in rows])
    settings = [
        f"data.train={write_manifest(tmp_path / 'm', rows)}",
        f"data.valid={shouted}",
        "data.allow_overlap=true",
    ]
    settings += [*SHORT, "train.max_steps=20"]
    first = train(toy / "full.toml", tmp_path / "a", *settings)
    assert FORM in warnings(first)
    plain = "score.normalize=lowercase,punctuation"
    assert FORM not in warnings(train(toy / "full.toml", tmp_path / "b", *settings, plain))

    # A run that only learns the references' style has gained less than its error rates say.
    config = tmp_path / "phase.toml"
    config.write_text(
        "model.freeze = []\ndata.batch_size = 8\noptim.lr = 0.01\ntrain.max_steps = 30\n"
    )
    restyled = train(config, tmp_path / "c", f"model.from={first.final}", *on(shouted), *SHORT)
    assert restyled.summary["after"]["v"]["wer"] == 0
    assert FORM in warnings(restyled)
