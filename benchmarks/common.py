"""Needs only the standard library."""

import statistics
import time
from pydoc_data.topics import topics

PROSE = "\n".join(topics.values())
"""Python's language reference: real text that every machine has."""


def median_seconds(work, before=lambda: None, budget=1.0, most=50):
    times, deadline = [], time.perf_counter() + budget
    while len(times) < most and (not times or time.perf_counter() < deadline):
        before()
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def percentile(values, fraction):
    return sorted(values)[min(int(fraction * len(values)), len(values) - 1)]


def spread(values, form="{:.0f}"):
    """The median, and then the range."""
    median = form.format(statistics.median(values))
    return f"{median} ({form.format(min(values))} to {form.format(max(values))})"


def table(*headings):
    row(*headings)
    row(*["---"] * len(headings))


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def share(flags):
    return f"{statistics.mean(map(int, flags)):.0%}"
