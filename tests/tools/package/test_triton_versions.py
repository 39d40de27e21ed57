"""Adding versions to a model whose one config.pbtxt they all share."""

import re
from itertools import count
from pathlib import Path

import pytest

from enginemill.core.storage import folder_hashes
from enginemill.tools.package.triton.repository import add_version
from tests.tools.package.triton_engines import build, package

SMALL, LARGE = "max_batch_size: 4\n", "max_batch_size: 8\n"
EDIT = b"# caf\xe9\r\nresponse_cache { enable: true }"


def add(model, config, replace=False):
    """A version whose one file says which config it needs."""
    return add_version(model, config, lambda to: (to / "needs").write_text(config), replace)


def append(path, text):
    path.write_bytes(path.read_bytes() + text)


@pytest.fixture
def model(tmp_path):
    return add(tmp_path / "repository/tiny", SMALL).folder.parent


def test_the_next_version_is_above_any_that_triton_would_see(model):
    for name in ("9", "11-old", "012", "warmup"):
        (model / name).mkdir()
    assert add(model, SMALL).folder == model / "12"
    assert {path.name for path in model.iterdir()} == {
        *("1", "9", "11-old", "012", "warmup", "12", "config.pbtxt")
    }


def test_edits_are_kept_while_the_engine_needs_the_same_config(model):
    append(config := model / "config.pbtxt", EDIT)
    before = config.read_bytes()
    assert add(model, SMALL).remarks == ["Your edits to config.pbtxt are kept."]
    assert config.read_bytes() == before
    append(config, b"\nversion_policy { specific { versions: 1 } }\n")
    assert "decides whether this version is served" in add(model, SMALL).remarks[-1]


@pytest.mark.parametrize("windows", [False, True])
def test_an_unedited_config_follows_the_engine_and_the_old_one_stays_with_its_version(
    model, windows
):
    config = model / "config.pbtxt"
    first = config.read_bytes()
    if windows:
        config.write_bytes(b"\xef\xbb\xbf" + first.replace(b"\n", b"\r\n"))
    (remark,) = add(model, LARGE).remarks
    assert "-max_batch_size: 4\n    +max_batch_size: 8" in remark
    assert config.read_text().endswith(LARGE)
    assert (model / "1/config.pbtxt").read_bytes() == first
    assert (model / "2/config.pbtxt").read_bytes() == config.read_bytes()


def test_a_config_left_by_a_deleted_version_is_not_taken_for_an_edit(model):
    add(model, LARGE).folder.rename(model / "withdrawn")
    add(model, SMALL)
    assert (model / "config.pbtxt").read_text().endswith(SMALL)


def test_an_edited_config_is_replaced_only_on_request_and_backed_up(tmp_path):
    engine, repository = build(tmp_path), tmp_path / "repository"
    package(engine, repository)
    edited = []
    for number, batching in enumerate(("--batching=off", "--batching=auto"), 1):
        append(config := repository / "tiny/config.pbtxt", EDIT)
        edited.append(config.read_bytes())
        before = folder_hashes(repository)
        said = package(engine, repository, batching, status=2)
        assert "--replace-config" in said
        assert "-response_cache" in said
        assert folder_hashes(repository) == before
        said = package(engine, repository, batching, "--replace-config")
        assert f"kept as config.pbtxt.{number}.bak" in said
        assert b"response_cache" not in config.read_bytes()
    assert [path.read_bytes() for path in sorted(repository.glob("tiny/*.bak"))] == edited

    config.write_text('backend: "onnxruntime"\n')
    assert "enginemill did not write it" in package(engine, repository, status=2)
    (tmp_path / "data/tiny").mkdir(parents=True)
    (tmp_path / "data/tiny/samples.npz").touch()
    assert "is no Triton model" in package(engine, tmp_path / "data", status=2)
    assert "cannot be a Triton model's name" in package(engine, repository, "--name=../x", status=2)


def served(model):
    """The folder that Triton would load, and the config that it would load it with."""
    config = (model / "config.pbtxt").read_text(errors="replace")
    assert config.count("version_policy") <= 1
    held = re.search(r"specific \{ versions: (\d+)", config)
    latest = max(int(path.name) for path in model.iterdir() if path.name.isdigit())
    return model / (held[1] if held else str(latest)), config


@pytest.mark.parametrize("edit", [b"", EDIT, b"version_policy { latest { num_versions: 1 } }\n"])
@pytest.mark.parametrize("afterwards", [SMALL, LARGE])
def test_the_served_version_fits_the_config_wherever_packaging_stops(
    tmp_path, monkeypatch, edit, afterwards
):
    def stopping(move):
        def moved(source, target):
            if next(moves) == stop:
                raise KeyboardInterrupt
            return move(source, target)

        return moved

    for stop in count():
        model, moves = add(tmp_path / str(stop), SMALL).folder.parent, count()
        append(model / "config.pbtxt", edit)
        with monkeypatch.context() as patch:
            patch.setattr(Path, "rename", stopping(Path.rename))
            patch.setattr(Path, "replace", stopping(Path.replace))
            try:
                add(model, LARGE, replace=True)
                break
            except KeyboardInterrupt:
                pass
        folder, config = served(model)
        assert (folder / "needs").read_text() in config
        assert any(edit in path.read_bytes() for path in model.glob("config.pbtxt*"))

        newest = add(model, afterwards, replace=bool(edit)).folder
        folder, config = served(model)
        assert folder == newest
        assert afterwards in config
    assert stop >= 4


def test_a_first_version_that_fails_leaves_no_model_for_a_server_to_trip_on(tmp_path):
    def fill_the_disk(folder):
        (folder / "half").touch()
        raise OSError("No space left on device")

    with pytest.raises(OSError, match="No space"):
        add_version(tmp_path / "tiny", SMALL, fill_the_disk, False)
    assert not any(tmp_path.iterdir())
