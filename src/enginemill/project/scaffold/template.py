"""What every project starts with, whatever its models."""

from enginemill.config.compose import template_folder
from enginemill.core.folder_lock import LOCK
from enginemill.core.layout import ARTIFACTS, CONF, OPBENCH_CASES, PAGE, PIPELINE
from enginemill.core.schemes import SCHEMES, USUAL
from enginemill.core.settings.root import BACKENDS
from enginemill.project.dvc_yaml import pipeline_text
from enginemill.project.merging.conflicts import ATTRIBUTES

_FIRST_LINES = {
    ".gitignore": (f"/{ARTIFACTS}/", f"/{PAGE.as_posix()}", "__pycache__/", ".*.partial"),
    ".dvcignore": ("__pycache__/", ".*.partial", ".*.tmp", ".DS_Store", "Thumbs.db"),
}
LATER_LINES = {
    ".gitignore": (LOCK, "dvc_plots/", "/.venv/"),
    ".dvcignore": (LOCK,),
    ".gitattributes": ("# Generated: after a conflict, run `enginemill merge`.", *ATTRIBUTES),
}
"""Those that the first release did not write, and `upgrade` appends."""
LINES = {name: (*_FIRST_LINES.get(name, ()), *lines) for name, lines in LATER_LINES.items()}
"""What is appended to files that the project's folder may have already."""

# In braces, since DVC cannot loop over a `variants:` that has only comments below it.
VARIANTS = f"""\
# More engines for every model, by name. Each has a precision, and any backend and other settings.
variants: {{
  # entropy: {{precision: {USUAL[-1].name}, calibration: {{method: entropy}}}},
}}
"""


def params_text(model: str) -> str:
    usual = ", ".join(scheme.name for scheme in USUAL)
    others = ", ".join(name for name, scheme in SCHEMES.items() if scheme not in USUAL)
    return f"""\
# What `dvc repro` builds. Each model's settings are in conf/model/<name>.yaml.
models: [{model}]
precisions: [{usual}]  # also {others}
backend: auto  # or {", ".join(name for name in BACKENDS if name != "auto")}

{VARIANTS}
# Settings for `all` models, or for one by its name, that take precedence over conf/:
#   dvc exp run -S +overrides.{model}.calibration.method=entropy
overrides:
  all: {{}}
"""


def template_files() -> dict[str, str]:
    """The text of each file that `upgrade` keeps up to date, by its path. dvc.yaml comes last."""
    top = template_folder()
    names = (path.relative_to(top).as_posix() for path in (top / CONF).rglob("[!.]*.*"))
    of_examples = (f"{CONF}/model/", OPBENCH_CASES)
    shipped = sorted(name for name in names if not name.startswith(of_examples))
    texts = {name: (top / name).read_text(encoding="utf-8") for name in shipped}
    return texts | {PIPELINE: pipeline_text()}
