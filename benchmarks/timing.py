"""What all benchmarks share."""

import time


def best_seconds(job, rounds=5):
    """The shortest of several runs, after one that warms caches and compiles."""
    job()
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return min(times)


def print_table(header, rows):
    """Print Markdown, ready for the docs."""
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in row) + " |")
    print()
