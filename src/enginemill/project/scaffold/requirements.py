"""The packages that a project needs, as a requirements file.

enginemill is on no package index, so its line says where it was installed from. The bare name
would find nothing, or a stranger's package.
"""

import json
import logging
import re
from contextlib import suppress
from importlib.metadata import distribution, distributions, version
from pathlib import Path
from urllib.parse import urlsplit

from enginemill.core.errors import InputError
from enginemill.core.layout import FINGERPRINT
from enginemill.core.settings.root import Settings
from enginemill.core.storage import read_json
from enginemill.project.params import read_params
from enginemill.project.repository import dvc_root, git_root
from enginemill.project.scaffold.undo import Edits
from enginemill.sources.formats import FORMATS, find_format

_USUAL, _APART = "requirements.txt", "requirements-enginemill.txt"
_HEAD = "# What this project needs. `enginemill add` and `enginemill upgrade` keep it up to date.\n"
_LOCAL = "# For other machines, replace a local path with enginemill's git URL, or a wheel's.\n"
_GPU = "# With an NVIDIA GPU: pip install -r {name} 'enginemill[{extras}]'"
_OURS = re.compile(
    r"^(?:enginemill(?![\w./-])"
    r"|(?P<path>(?:-e +)?(?!-)(?:[^\s#:]*[/\\])?enginemill(?:-\S+\.whl|/?)(?![^\s\[;])))"
    r"(?: *\[(?P<extras>[^\]]*)\])?(?P<rest>(?: *@ *(?P<url>\S*[^\s;]))?[^\r\n]*)",
    re.MULTILINE | re.IGNORECASE,
)
"""The line for enginemill: its name or a path to it, its extras, and the rest."""
_BARE_URL = re.compile(r"^(?=\S+://\S+/enginemill(?:\.git|-\S+\.whl)?(?:[@#\s]|$))", re.MULTILINE)
"""A URL takes extras only with the name in front."""
_FRAMEWORKS = {name for each in FORMATS for name in each.framework.modules[:1]}
"""Each is also the name of an extra."""
# DVC's extra for each kind of remote, by the scheme of its URL.
_REMOTES = {name: name for name in ("azure", "gdrive", "gs", "hdfs", "oss", "s3", "ssh")} | {
    "webdav": "webdav",
    "webdavs": "webdav",
    "webhdfs": "webhdfs",
}
_log = logging.getLogger(__name__)


def requirements_file(root: Path) -> Path:
    """A requirements.txt that does not name enginemill belongs to something else."""
    usual, apart = root / _USUAL, root / _APART
    taken = usual.is_symlink() or (usual.exists() and not _OURS.search(_named(_read(usual))))
    return apart if taken or apart.exists() else usual


def needs_of(root: Path, settings: Settings) -> set[str]:
    """The names of a model's backend and, unless that is ONNX, its framework."""
    found = find_format(root / settings.model.path)
    return {settings.backend, *(found.framework.modules[:1] if found else ())}


def needs(root: Path) -> set[str]:
    """Those of all a project's models and variants."""
    params = read_params(root)
    found = {variant.backend for variant in params.named if variant.backend}
    for model in params.models:
        # `configure` reports settings that cannot be used.
        with suppress(InputError):
            found |= needs_of(root, params.settings(root, model))
        # A model that is a folder has no known format until it is pulled, but its last run tells.
        with suppress(InputError, KeyError):
            libraries = read_json(root / FINGERPRINT)["models"][model]["framework"]
            found |= {name for name in _FRAMEWORKS if re.search(rf"\b{name}[ -]", libraries)}
    return found


def record_requirements(root: Path, needed: set[str], edits: Edits, repin: bool = False) -> bool:
    """Add what the file lacks, and remove nothing. Gives whether it changed.

    With `repin`, its line for enginemill follows the one that is running.
    """
    path, extras = requirements_file(root), needed & {*_FRAMEWORKS, "openvino"}
    old = _read(path) if path.exists() else ""
    if found := _OURS.search(named := _named(old)):
        line = _edited(found, extras, repin, path.name)
        text = old if line == found[0] else named[: found.start()] + line + named[found.end() :]
    else:
        text = _with_lines(old, _new_lines(extras, path.name).splitlines())
    # On a line of their own, since a machine without CUDA cannot install them.
    gpu = ",".join(_gpu_extras(needed))
    more = [*_remote_packages(root, text), *[_GPU.format(name=path.name, extras=gpu)] * bool(gpu)]
    text = _with_lines(text, [line for line in more if line not in text])
    if text != old:
        edits.write(path.resolve(), text)
    return text != old


def installed_from() -> str | None:
    """The URL that installs this enginemill again, with no password or token in it."""
    recorded = json.loads(distribution("enginemill").read_text("direct_url.json") or "{}")
    if "url" not in recorded:
        return None
    parts = urlsplit(recorded["url"])
    user, _, host = parts.netloc.rpartition("@")
    # In ssh://git@host, the user is part of the address. Over HTTP it is often a token.
    account = f"{user.partition(':')[0]}@" if user and parts.scheme == "ssh" else ""
    url, fragments = f"{parts.scheme}://{account}{host}{parts.path}", []
    if vcs := recorded.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    elif sha256 := recorded.get("archive_info", {}).get("hashes", {}).get("sha256"):
        fragments.append(f"sha256={sha256}")
    if "subdirectory" in recorded:
        fragments.append(f"subdirectory={recorded['subdirectory']}")
    return f"{url}#{'&'.join(fragments)}" if fragments else url


def _new_lines(extras: set[str], name: str) -> str:
    url, wheel = installed_from(), f"./enginemill-{version('enginemill')}-py3-none-any.whl"
    if url and not _is_local(url):
        return f"{_HEAD}enginemill{_listed(extras)} @ {url}"
    _log.warning(
        "%s can name enginemill only by a path on this machine, %s. For teammates and CI, put "
        "its git URL there, as in `enginemill @ git+https://HOST/enginemill.git@COMMIT`, or "
        "commit a wheel and name it as `%s`.",
        *(name, url or "where its wheel should be", wheel),
    )
    line = f"enginemill{_listed(extras)} @ {url}" if url else wheel + _listed(extras)
    return _HEAD + _LOCAL + line


def _edited(found: re.Match[str], extras: set[str], repin: bool, name: str) -> str:
    had = set(re.findall(r"[\w.-]+", found["extras"] or ""))
    rest, then, now = found["rest"], found["url"], installed_from()
    if repin and then and now and then != now:
        # A URL that others can reach never gives way to another repository, or to a local path.
        same = then.startswith("git+") and then.rpartition("@")[0] == now.rpartition("@")[0]
        if same or _is_local(then):
            rest = rest.replace(then, now)
        else:
            _log.warning("%s still names %s, but this enginemill is from %s.", name, then, now)
    if extras <= had and rest == found["rest"]:
        return found[0]
    return f"{found['path'] or 'enginemill'}{_listed(had | extras)}{rest}"


def _gpu_extras(backends: set[str]) -> list[str]:
    cuda_12 = any(distributions(name="tensorrt-cu12"))
    extras = {"tensorrt": "gpu-cu12" if cuda_12 else "gpu", "tensorrt-rtx": "rtx-gpu"}
    return [extra for backend, extra in extras.items() if backend in backends]


def _remote_packages(root: Path, text: str) -> list[str]:
    config = (dvc_root(root, git_root(root) or root) or root) / ".dvc/config"
    schemes = re.findall(r"url *= *\W?(\w+)://", _read(config)) if config.is_file() else []
    extras = sorted({_REMOTES[scheme] for scheme in schemes if scheme in _REMOTES})
    return [f"dvc[{each}]" for each in extras if not re.search(rf"dvc\S*\b{each}\b", text)]


def _named(text: str) -> str:
    return _BARE_URL.sub("enginemill @ ", text)


def _is_local(url: str) -> bool:
    return urlsplit(url).scheme.endswith("file")


def _listed(extras: set[str]) -> str:
    return f"[{','.join(sorted(extras))}]" if extras else ""


def _with_lines(text: str, lines: list[str]) -> str:
    end = "\r\n" if "\r\n" in text else "\n"
    gap = end if lines and text and not text.endswith("\n") else ""
    return text + gap + "".join(line + end for line in lines)


def _read(path: Path) -> str:
    """With its own line ends. PowerShell's `pip freeze >` writes UTF-16."""
    content = path.read_bytes()
    try:
        return content.decode(
            "utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
        )
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not text in UTF-8. Save it so, and try again.") from error
