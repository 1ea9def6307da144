"""Counts the ops that one traced call runs, and where their time goes."""

import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.tsl.profiler.protobuf import xplane_pb2

_CALLS = 40


def profile(function: Callable[..., Any], batches: list[tf.Tensor]) -> tuple[Counter[str], Counter[str]]:
    """For each type of op, how many run in a call, and their microseconds. Those in skipped branches don't count."""
    for number in range(150):
        function(batches[number % len(batches)])
    with tempfile.TemporaryDirectory() as folder:
        with tf.profiler.experimental.Profile(folder, tf.profiler.experimental.ProfilerOptions(host_tracer_level=3)):
            for number in range(_CALLS):
                function(batches[number % len(batches)])
        space = xplane_pb2.XSpace.FromString(next(Path(folder).rglob("*.xplane.pb")).read_bytes())
    counts: Counter[str] = Counter()
    times: Counter[str] = Counter()
    for plane in space.planes:
        for event in (event for line in plane.lines for event in line.events):
            name, colon, kind = plane.event_metadata[event.metadata_id].name.rpartition(":")
            if colon and kind.lstrip("_").isalnum() and not name.endswith(":"):
                counts[kind] += 1 / _CALLS
                times[kind] += event.duration_ps / 1e6 / _CALLS
    return counts, times
