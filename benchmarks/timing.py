"""Times contenders in turn, and prints tables."""

import multiprocessing
import re
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

# Given a number of calls, makes them and returns the seconds that each took.
Timer = Callable[[int], list[float]]

# TensorFlow's executor needs about a hundred calls to learn which ops are too cheap to hand to a thread.
_WARM_UP_CALLS = 150
_WARM_UP_SECONDS = 1


def timer(function: Callable[..., object], batches: Sequence[tuple]) -> Timer:
    """Calls `function` on `batches` in rotation."""
    position = 0

    def run(calls: int) -> list[float]:
        nonlocal position
        seconds = []
        for _ in range(calls):
            position = (position + 1) % len(batches)
            start = time.perf_counter()
            function(*batches[position])
            seconds.append(time.perf_counter() - start)
        return seconds

    return run


def medians(timers: Mapping[str, Timer], rounds: int = 28, seconds_a_turn: float = 0.03) -> dict[str, float]:
    """Median seconds a call. Many short turns spread a machine's slow spells over all contenders."""
    calls = {}
    for name, run in timers.items():
        estimate = min(run(2))
        run(min(_WARM_UP_CALLS, int(_WARM_UP_SECONDS / estimate)))
        calls[name] = max(1, int(seconds_a_turn / estimate))
    seconds: dict[str, list[float]] = {name: [] for name in timers}
    for _ in range(rounds):
        for name, run in timers.items():
            seconds[name] += run(calls[name])
    return {name: statistics.median(values) for name, values in seconds.items()}


def seconds_of(function: Callable[..., object], *arguments: object, **options: object) -> float:
    return timer(lambda: function(*arguments, **options), [()])(1)[0]


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def megabytes(field: str) -> float:
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def print_times(title: str, seconds: Mapping[str, Mapping[str, float]], base: str) -> None:
    """`seconds` is by workload and then by contender. It prints a table of times, and one of ratios to `base`."""
    times = [{"Workload": work} | {name: f"{s * 1e3:,.2f}" for name, s in row.items()} for work, row in seconds.items()]
    print_table(f"{title}: milliseconds", times)
    ratios = [
        {"Workload": work} | {name: f"{s / row[base]:.2f}" for name, s in row.items() if name != base}
        for work, row in seconds.items()
    ]
    print_table(f"{title}: each time over that of {base}", ratios)


def print_table(title: str, rows: Sequence[Mapping[str, object]]) -> None:
    columns = list(dict.fromkeys(column for row in rows for column in row))
    lines = [columns, ["---"] * len(columns), *([row.get(column, "") for column in columns] for row in rows)]
    print(f"\n## {title}\n", *("| " + " | ".join(map(str, line)) + " |" for line in lines), sep="\n", flush=True)
