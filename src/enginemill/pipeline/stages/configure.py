"""Each model's composed settings, and the fingerprint of the code and machine that use them."""

from pathlib import Path

from enginemill.pipeline.fingerprint import fingerprint
from enginemill.pipeline.layout import FINGERPRINT, RESOLVED, Layout
from enginemill.pipeline.own_files import with_own_files
from enginemill.pipeline.params import read_params
from enginemill.pipeline.resolved import resolve
from enginemill.storage import write_json


def run(root: Path) -> None:
    params = read_params(root)
    models = {
        name: with_own_files(params.settings(root, name), Layout(root, name))
        for name in params.models
    }
    found = fingerprint(root, models, params.settings(root, None), params.precisions)
    for name, settings in models.items():
        write_json(Layout(root, name).resolved, resolve(settings, params.precisions))
    write_json(root / FINGERPRINT, found)
    for path in (root / RESOLVED).glob("*.json"):
        # Every file of ours has this key. Any other file there is the user's.
        if path.stem not in models and b'"shape_values"' in path.read_bytes():
            path.unlink()
