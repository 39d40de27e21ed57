from dataclasses import replace

import pytest

from enginemill.backends.registry import installed_backends
from enginemill.cli.main import main
from enginemill.core.settings.budget import BudgetSettings
from enginemill.core.settings.limits import Limits
from enginemill.tools import conformance

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def needs_tensorflow():
    pytest.importorskip("tensorflow")


def test_every_case_passes_on_every_backend_that_needs_no_gpu(capsys):
    backends = [name for name in installed_backends() if name != "tensorrt"]
    status = main(["conformance", "--backend", ",".join(backends)])
    printed = capsys.readouterr().out
    assert status == 0, printed
    assert ("accuracy predicted, not run" in printed) == ("tensorrt-rtx" in backends)
    for backend in backends:
        assert f"{backend} fp32: 24 passed, 0 failed\n" in printed
        assert f"{backend} int8: 5 passed, 0 failed, 19 with nothing to run at int8" in printed


def test_a_missed_budget_fails_the_run_and_says_why(capsys, monkeypatch):
    strict = replace(conformance._SETTINGS, budget=BudgetSettings(int8=Limits(sqnr_db=120)))
    monkeypatch.setattr(conformance, "_SETTINGS", strict)
    assert main(["conformance", "dense", "--backend", "emulated", "--precision", "int8"]) == 1
    printed = capsys.readouterr().out
    assert "emulated int8: 0 passed, 1 failed" in printed
    assert "120" in printed.partition("dense on emulated at int8:")[2]


@pytest.mark.parametrize(
    ("words", "message"),
    [(["conv2"], "nearest names are 'conv2d'"), (["--precision", "int3"], "Choose one of")],
)
def test_a_misspelt_argument_is_explained(capsys, words, message):
    assert main(["conformance", "--backend", "emulated", *words]) == 2
    assert message in capsys.readouterr().err
