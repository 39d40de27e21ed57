"""The shell sessions that a Markdown page shows, and running them as a reader would type them.

In a `console` block, a command follows "$ " and the other lines are its output, where "..." stands
for lines left out. An `sh` block has only commands. "# exits with N" marks a command that fails.
"""

import re
from typing import NamedTuple

from rich.text import Text

from tests.project.projects import run

_BLOCK = re.compile(r"^```(console|sh)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
_END = "@@ status "
# Figures and hashes differ by machine, and so does whether a figure changed by more than noise.
_VARYING = re.compile(r"[0-9a-f]{7,}|noise|[-+]\d+%|[-+]?\d[\d.,]*(e[-+]\d+)?|-{2,}")
_CHANGE = re.compile(r"#%? → (?=#)")
_DECIDED_BY_TIMING = re.compile(r"fastest|no winner|faster|slower")
# The tables are those of a terminal as wide as the pages.
_TERMINAL = {"TTY_COMPATIBLE": "1", "TTY_INTERACTIVE": "0", "TERM": "xterm", "COLUMNS": "110"}


class Step(NamedTuple):
    command: str
    shown: list[str]

    @property
    def status(self):
        stated = re.search(r"# exits with (\d+)", self.command)
        return int(stated[1]) if stated else 0

    @property
    def words(self):
        return re.sub(r"\s+#.*", "", self.command).replace("\\\n", "").split()


def steps_of(page):
    steps = []
    for kind, block in _BLOCK.findall(page.read_text(encoding="utf-8")):
        for line in re.split(r"(?<!\\)\n", block):
            if line.startswith("$ ") or (kind == "sh" and line.strip()):
                steps.append(Step(line.removeprefix("$ "), []))
            elif line.strip() not in ("", "..."):
                steps[-1].shown.append(line)
    return steps


def run_steps(steps, folder):
    """Each step's lines of output. One shell runs them all, so that `cd` holds."""
    script = "".join(f'{step.command}\necho "{_END}$?"\n' for step in steps)
    parts = re.split(rf"{_END}(\d+)\n", run(folder, "bash", "-c", script, **_TERMINAL))
    for step, output, status in zip(steps, parts[:-1:2], parts[1::2], strict=True):
        assert int(status) == step.status, f"{step.command}\n{output}"
    return [Text.from_ansi(output).plain.splitlines() for output in parts[:-1:2]]


def form(line):
    """A line without what differs between runs."""
    return "".join(_CHANGE.sub("", _VARYING.sub("#", line)).split())


def not_printed(shown, printed):
    """The lines shown on a page that the command did not print, or not in that order."""
    remaining, missing = list(map(form, printed)), []
    for line in shown:
        if form(line) in remaining:
            del remaining[: remaining.index(form(line)) + 1]
        elif not _DECIDED_BY_TIMING.search(line):
            missing.append(line)
    return missing
