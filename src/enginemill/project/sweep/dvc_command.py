"""Running DVC's command line, and telling why it failed."""

import logging
import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

from enginemill.core.errors import CRASH_NOTICE, InputError
from enginemill.evaluation.host import YIELD_VARIABLE

_DVC = (sys.executable, "-P", "-m", "dvc")
_CHATTER = re.compile(
    r"$|> |Stage '|'.+' didn't change|\w+ lock file|To track|To enable|\t(git|dvc) |Use `dvc push"
    r"|Data and pipelines are up"
)
_log = logging.getLogger(__name__)


def cache_folder(root: Path) -> Path:
    done = subprocess.run(
        [*_DVC, "cache", "dir"], cwd=root, capture_output=True, text=True, check=False
    )
    if done.returncode:
        raise InputError(f"DVC cannot read this project: {done.stderr.strip()}")
    return root / done.stdout.strip()


def run_dvc(root: Path, *words: str, log: Path, label: str) -> None:
    """Append all that it prints to `log`, and show what the stages of a `repro` print."""
    variables = {
        # Stages must run the enginemill that is running now, even if it is not on PATH.
        "PATH": os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()]),
        "PYTHONIOENCODING": "utf-8",
        "DVC_EXP_AUTO_PUSH": "false",
        YIELD_VARIABLE: "1",
    }
    cause, dvc_error = "", "The job was killed."
    with (
        log.open("a", encoding="utf-8", buffering=1) as file,
        subprocess.Popen(
            [*_DVC, *words],
            cwd=root,
            env=os.environ | variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        ) as process,
    ):
        assert process.stdout
        for line in process.stdout:
            file.write(line)
            kind, _, text = line.strip().partition(": ")
            cause = text if kind == "error" else cause
            dvc_error = text if kind == "ERROR" else dvc_error
            if words[0] == "repro" and not _CHATTER.match(line):
                _log.info("    %s: %s", label, line.rstrip())
    if not process.returncode:
        return
    if cause == CRASH_NOTICE:
        raise InputError(f"The traceback is in {log}. {CRASH_NOTICE}")
    if "missing data 'source'" in dvc_error:
        raise InputError(f"{dvc_error}. It is not in DVC's cache either. Run `dvc pull`.")
    raise InputError(cause or f"{dvc_error} (see {log})")


def cached_file(cache: Path, md5: str) -> Path:
    """Where DVC's cache keeps the file, or the folder's listing, that has this hash."""
    return cache / "files" / "md5" / md5[:2] / md5[2:]
