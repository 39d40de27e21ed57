"""The tutorial's commands and the README's, typed as they stand, give the output that is shown."""

import shutil

import pytest

from tests.manual.transcripts import not_printed, run_steps, steps_of
from tests.project.projects import CHECKOUT

TUTORIAL, README = steps_of(CHECKOUT / "docs/tutorial.md"), steps_of(CHECKOUT / "README.md")
# These install or test enginemill itself. test_installed.py and test_examples.py cover them.
ON_THE_CHECKOUT = [
    "python -m venv .venv && . .venv/bin/activate",
    "pip install .",
    "uv run dvc repro",
    "uv run pytest",
]


@pytest.mark.slow
def test_the_tutorial_and_the_readme_do_what_they_show(tmp_path):
    (tmp_path / "clone/docs").mkdir(parents=True)
    shutil.copy(CHECKOUT / "docs/train.py", tmp_path / "clone/docs")
    ran = list(zip(TUTORIAL, run_steps(TUTORIAL, tmp_path / "clone"), strict=True))

    # Most of the README's commands are the tutorial's. The others take the tutorial's files.
    known = [step.words for step in TUTORIAL] + [line.split() for line in ON_THE_CHECKOUT]
    others = [step for step in README if step.words not in known or step.words[0] == "cd"]
    ran += zip(others, run_steps(others, tmp_path / "tutorial"), strict=True)

    for step, printed in ran:
        assert not_printed(step.shown, printed) == [], "\n".join([step.command, *printed])
    for step in README:
        if step.shown:
            printed = next(lines for first, lines in ran if first.words == step.words)
            assert not_printed(step.shown, printed) == [], "\n".join([step.command, *printed])


def test_a_page_that_shows_another_verdict_is_caught():
    printed = ["Running stage 'gate':", "tiny  int8  MISSED  1.8", "Failed: 1 of 3"]
    assert not_printed(["tiny int8 MISSED 12.25", "Failed: 1 of 3"], printed) == []
    assert not_printed(["tiny  int8  met  1.8"], printed) == ["tiny  int8  met  1.8"]
    assert not_printed(printed[::-1], printed) == printed[1::-1]
