import pytest

from tests.project.team.branches import build, copy_of, publish, recalibrate, retrain, start, switch


@pytest.fixture(scope="session")
def shared(tmp_path_factory):
    """With the branches main, retrain and recalibrate, the last of which is checked out."""
    root = start(tmp_path_factory.mktemp("team") / "repository")
    build(root)
    publish(root, "Build the first engine")
    for change in (retrain, recalibrate):
        switch(root, "-b", change.__name__, "main")
        change(root)
        build(root)
        publish(root, change.__name__)
    return root


@pytest.fixture
def root(shared, tmp_path, monkeypatch):
    monkeypatch.chdir(root := copy_of(shared, tmp_path / "repository"))
    return root
