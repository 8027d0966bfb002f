"""The fixtures that time fastrl, beside its baselines or alone, and the tables that end a run."""

import itertools
import os
import statistics
import time
import timeit
import tracemalloc

import pytest

ROWS, GROWTH = [], []
SECONDS_PER_GAUGE = 0.1


@pytest.fixture
def race(benchmark, request):
    """Time `ours` and each of `baselines` (a dict of name: function) in turns, so that noise falls on all alike.

    `per` is the number of steps or calls in one run of a function, and `target` the ratio to the fastest baseline
    that fastrl aims for. `limit` is a target in seconds for each of those, counted from the baseline's time with
    `beyond_baseline`. With `warm_up` every function runs once first, untimed, which leaves compilation out.
    """

    def run(ours, baselines=None, *, target=None, limit=None, beyond_baseline=False, per=1, rounds=7, warm_up=True):
        baselines = baselines or {}
        seconds = {name: [] for name in baselines}

        def time_baselines():
            for name, baseline in baselines.items():
                began = time.perf_counter()
                baseline()
                seconds[name].append(time.perf_counter() - began)

        for contender in (ours, *baselines.values()) if warm_up else ():
            contender()
        benchmark.pedantic(ours, setup=time_baselines, rounds=rounds)
        row = {"ours": benchmark.stats["median"] / per, "target": target}
        row["baselines"] = {name: statistics.median(times) / per for name, times in seconds.items()}
        row["limit"] = limit + min(row["baselines"].values()) if beyond_baseline else limit
        benchmark.extra_info.update(row)
        ROWS.append((request.path.name, request.node.name.removeprefix("test_"), row))

    return run


@pytest.fixture
def gauge(benchmark):
    """Time a call that has no baseline, and trace its peak memory. Calls with one `label` share a row of a table."""

    def run(label, call):
        call()  # compiles
        seconds = timeit.timeit(call, number=1)
        benchmark.pedantic(call, rounds=min(max(int(SECONDS_PER_GAUGE / seconds), 3), 1000))
        tracemalloc.start()
        call()
        peak = benchmark.extra_info["peak_bytes"] = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        GROWTH.append((label, benchmark.stats["median"], peak))

    return run


@pytest.fixture
def jax_on_one_core():
    """JAX sizes its thread pool when its backend starts, and is far slower if it has more threads than cores."""
    from jax.extend.backend import clear_backends

    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})
    clear_backends()
    yield
    os.sched_setaffinity(0, cores)
    clear_backends()


def duration(seconds):
    unit, scale = next((u, s) for u, s in [("s", 1), ("ms", 1e-3), ("us", 1e-6), ("ns", 0)] if seconds >= s)
    return f"{seconds / (scale or 1e-9):.3g} {unit}"


def markdown(name, row):
    ratio = min(row["baselines"].values(), default=0) / row["ours"]
    target, met = "", True
    if row["limit"]:
        target, met = duration(row["limit"]), row["ours"] <= row["limit"]
    elif row["target"]:
        target, met = f"{row['target']:.3g}x", ratio >= row["target"]
    baselines = ", ".join(f"{peer} {duration(seconds)}" for peer, seconds in row["baselines"].items())
    cells = [f"`{name}`", duration(row["ours"]), baselines, f"{ratio:.3g}x" if ratio else "", target]
    return f"| {' | '.join(cells)}{'' if met else ' **missed**'} |"


def pytest_terminal_summary(terminalreporter):
    """The tables of docs/performance.md."""
    terminalreporter.section("fastrl against the fastest baseline (medians)")
    for suite, rows in itertools.groupby(ROWS, key=lambda entry: entry[0]):
        terminalreporter.write_line(
            f"\n{suite}\n\n| Case | fastrl | Baselines | Ratio | Target |\n|---|---|---|---|---|"
        )
        for _, name, row in rows:
            terminalreporter.write_line(markdown(name, row))
    if GROWTH:
        terminalreporter.write_line(
            "\n| Call | Tiny and usual size | Tiny | Usual | Ten times | Peak memory, usual | Ten times |"
        )
        terminalreporter.write_line("|---" * 7 + "|")
    for label, rows in itertools.groupby(GROWTH, key=lambda entry: entry[0]):
        _, times, peaks = zip(*rows, strict=True)
        cells = [*label, *map(duration, times), *(f"{peak / 1e6:.2f} MB" for peak in peaks[1:])]
        terminalreporter.write_line(f"| {' | '.join(cells)} |")
