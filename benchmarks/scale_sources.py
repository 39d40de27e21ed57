"""How the `data` stage's CPU time and peak memory grow at ten times the samples, by source.

uv run python benchmarks/scale_sources.py [SOURCE ...]
"""

import argparse
import sys
import tempfile
from pathlib import Path

from growth.costs import Table, apart, mean_costs, run_stage
from growth.projects import OWN, own_folder, save_model, save_settings

FEATURES, SIDE, WORDS = 64, 32, 1000
VECTORS = f"(float[batch, {FEATURES}] x) => (float[batch, {FEATURES}] y) {{ y = Relu(x) }}"
PICTURES = f"(float[batch, 3, {SIDE}, {SIDE}] x) => (float[batch, 3] y)" + (
    "{ p = GlobalAveragePool(x) y = Flatten(p) }"
)
TOKENS = "(int64[batch, n] input_ids, int64[batch, n] attention_mask) => (int64[batch, n] y)" + (
    "{ y = Mul(input_ids, attention_mask) }"
)
GENERATOR = """
import numpy as np

def samples():
    random = np.random.default_rng(0)
    for index in range({count}):
        yield random.normal(size={features}), {{"boxes": random.random((index % 5, 4))}}
"""
# The model, what the source is called, and how many samples the smaller one has.
SOURCES = {
    "npz": (VECTORS, "samples.npz", 50_000),
    "npz, by column": (VECTORS, "samples.npz", 50_000),
    "npz, float labels": (VECTORS, "samples.npz", 50_000),
    "npy files": (VECTORS, "samples", 5_000),
    "images": (PICTURES, "samples", 5_000),
    "images, listed": (PICTURES, "samples", 5_000),
    "text": (TOKENS, "samples.tsv", 20_000),
    "csv": (VECTORS, "samples.csv", 20_000),
    "parquet": (VECTORS, "samples.parquet", 50_000),
    "generator": (VECTORS, "samples.py:samples", 10_000),
}


def write_source(source, path, count):
    import numpy as np
    import pandas as pd
    from PIL import Image

    random = np.random.default_rng(0)
    x = random.standard_normal((count, FEATURES), np.float32)
    labels = np.arange(count) % 3
    if source.startswith("npz"):
        x = np.asfortranarray(x) if source == "npz, by column" else x
        labels = labels.astype(np.float32) if source == "npz, float labels" else labels
        np.savez_compressed(path, x=x, labels=labels)
    elif source == "npy files":
        path.mkdir()
        for index, row in enumerate(x):
            np.save(path / str(index), row)
    elif source.startswith("images"):
        for index, label in enumerate(labels):
            (path / str(label)).mkdir(parents=True, exist_ok=True)
            pixels = random.integers(0, 256, (SIDE, SIDE + 8, 3), np.uint8)
            Image.fromarray(pixels).save(path / str(label) / f"{index}.jpg")
        if source == "images, listed":
            files = [f"{label}/{index}.jpg" for index, label in enumerate(labels)]
            pd.DataFrame({"file": files, "label": labels}).to_csv(path / "labels.csv", index=False)
    elif source == "text":
        words = [f"word{index}" for index in range(WORDS)]
        path.with_name("vocab.txt").write_text("\n".join(["[PAD]\n[UNK]\n[CLS]\n[SEP]", *words]))
        texts = [" ".join(words[at] for at in row) for row in random.choice(WORDS, (count, 20))]
        pd.DataFrame({"text": texts, "label": labels}).to_csv(path, sep="\t", index=False)
    elif source == "generator":
        path.with_name("samples.py").write_text(GENERATOR.format(count=count, features=FEATURES))
    else:
        frame = pd.DataFrame(x).add_prefix("feature").assign(label=labels)
        (frame.to_csv if source == "csv" else frame.to_parquet)(path, index=False)


def write_project(root, source, count):
    text, name, _ = SOURCES[source]
    write_source(source, own_folder(root) / name, count)
    save_model(root, text, {})
    # The one source serves twice, so that both sets grow.
    data = {use: {"path": f"{OWN}/{name}"} for use in ("calibration", "evaluation")}
    if source == "text":
        data["tokenizer"] = f"{OWN}/vocab.txt"
    save_settings(root, {"data": data})


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sources", metavar="SOURCE", nargs="*", help=f"of {list(SOURCES)}")
    sources = parser.parse_args().sources or SOURCES
    table = Table("Source", "samples")
    for source in sources:
        count = SOURCES[source][2]
        with tempfile.TemporaryDirectory() as scratch:
            roots = {size: Path(scratch, str(size)) for size in (9, count, 10 * count)}
            for size, root in roots.items():
                apart(write_project, root, source, size)
                run_stage(root, "configure")
                run_stage(root, "export", "model")
            table.add(f"{source}, {count:,}", *mean_costs(roots.values(), "data", "model"))
    return table.finish()


if __name__ == "__main__":
    sys.exit(main())
