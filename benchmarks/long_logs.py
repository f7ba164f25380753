"""Time and memory of `train` and `predict` on generated logs of one and ten million samples."""

import argparse
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from common import print_header, print_row, time_process

BLOCK_SIZE = 10**6


def write_log(path, block_count):
    """Six noisy sines, whose frequency is the class and changes every 5,000 samples."""
    rng = np.random.default_rng(0)
    with path.open("wb") as file:
        for block_index in range(block_count):
            times = np.arange(BLOCK_SIZE) + block_index * BLOCK_SIZE
            labels = times // 5000 % 4
            values = np.sin((times * 0.1 * (labels + 1))[:, None] + np.arange(6)) + rng.normal(0, 0.3, (BLOCK_SIZE, 6))
            frame = pl.DataFrame(values.round(4), schema=["ax", "ay", "az", "gx", "gy", "gz"])
            frame = frame.with_columns(time_ms=20 * times, label=pl.Series(["rest", "walk", "climb", "run"])[labels])
            frame.write_csv(file, include_header=not block_index)


def measure_command(*arguments):
    _, seconds, megabytes = time_process([sys.executable, "-m", "nomul", *arguments])
    return f"{seconds:.1f} s, {megabytes:,.0f} MB"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--effort", default="1")
    effort = parser.parse_args().effort
    with TemporaryDirectory() as directory:
        model, logs = Path(directory, "model.nomul"), {count: Path(directory, f"{count}.csv") for count in (1, 10)}
        for count, path in logs.items():
            write_log(path, count)
        flags = "--window", 100, "--step", 50, "--flash", "4k", "--ram", "1k", "--effort", effort
        print_header("command", "samples", "time and peak memory")
        print_row("train", f"{10 * BLOCK_SIZE:,}", measure_command("train", logs[10], "-o", model, *flags))
        measure_command("predict", model, logs[1])  # Fills the compilation cache.
        for count, path in logs.items():
            print_row("predict", f"{count * BLOCK_SIZE:,}", measure_command("predict", model, path))
