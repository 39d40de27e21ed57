"""What a stage costs as a process of its own, in projects of several sizes."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from statistics import fmean
from typing import NamedTuple

TIME_GROWTH, MEMORY_GROWTH = 10, 1.1
# Less work than this is lost in the spread of start-up times.
RESOLUTION_S = 0.25
_ROUNDS, _ENOUGH_S = 3, 25


class Cost(NamedTuple):
    seconds: float
    """Of CPU time."""
    mebibytes: float


def apart(function, *arguments):
    """A child starts from its parent's peak memory, so this process must never hold samples."""
    with ProcessPoolExecutor(1) as pool:
        pool.submit(function, *arguments).result()


def run_stage(root, *words):
    command = [sys.executable, "-m", "enginemill", "stage", *words]
    with subprocess.Popen(command, cwd=root, stderr=subprocess.PIPE, text=True) as process:
        errors = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(words)} failed:\n{errors}")
    return Cost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def mean_costs(roots, *words):
    """For each project, the mean of its runs. All projects run at once, over and over.

    A shared machine's speed drifts by a fifth within a minute. This way a long run and the short
    ones that it is compared with meet the same drift.
    """
    runs = {root: [] for root in roots}
    over = threading.Event()

    def repeat(root):
        try:
            while not over.is_set() and not all(map(_enough, runs.values())):
                runs[root].append(run_stage(root, *words))
        finally:
            over.set()

    with ThreadPoolExecutor(len(runs)) as pool:
        list(pool.map(repeat, runs))
    return [Cost(*map(fmean, zip(*costs, strict=True))) for costs in runs.values()]


def _enough(costs):
    return len(costs) >= _ROUNDS or sum(cost.seconds for cost in costs) >= _ENOUGH_S


class Table:
    """Prints a row for each stage, and keeps those that grew too fast."""

    def __init__(self, subject, *larger):
        heads = [subject, "CPU s", "Net s", *(f"10x {each}" for each in larger)]
        heads += ["Peak MiB", f"10x {larger[0]}"]
        print("| " + " | ".join(heads) + " |\n| --- |" + " --: |" * (len(heads) - 1))
        self.missed = []

    def add(self, name, floor, base, *larger):
        """The first larger project has ten times the samples."""
        work = max(base.seconds - floor.seconds, 0)
        net = [max(cost.seconds - floor.seconds, 0) / max(work, RESOLUTION_S) for cost in larger]
        whole = [cost.seconds / base.seconds for cost in larger]
        memory = larger[0].mebibytes / base.mebibytes
        times = " | ".join(f"{a:.1f} ({b:.1f})" for a, b in zip(whole, net, strict=True))
        figures = f"{base.seconds:.2f} | {work:.2f} | {times} | {base.mebibytes:.0f} | {memory:.2f}"
        print(f"| {name} | {figures} |", flush=True)
        if max(net) > TIME_GROWTH or memory > MEMORY_GROWTH:
            self.missed.append(name)

    def finish(self):
        """The exit status."""
        print(f"\nRatios in brackets are net of start-up, and over at least {RESOLUTION_S} s.")
        limits = f"{TIME_GROWTH}x the net time or {MEMORY_GROWTH}x the memory"
        print(f"Over {limits}: {'; '.join(self.missed) or 'none'}")
        return int(bool(self.missed))
