"""Raw signals on RV32EC: all training windows in 4 KB, and 20 windows per class in 8 KB beside MiniRocket and a forest.

`signal_peers.py` measures emlearn on the same windows.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from common import build_training_parser, print_header, print_row, run_nomul, train_once
from signal_peers import (
    SIGNAL_SETS,
    WATCH_STEP,
    WATCH_WINDOW,
    WINDOWS_PER_CLASS,
    draw_training_windows,
    load_signals,
    score_forest,
    score_minirocket,
)

COST_KEYS = "flash", "ram", "mean_instructions", "worst_instructions", "worst_push_instructions"
RUNS = {name: (name, "") for name in SIGNAL_SETS} | {
    "cwru-rate": ("cwru", "--rate 12000"),
    "cwru-filterbank": ("cwru", "--rate 12000 --frontend filterbank"),
}
"""The data set and the extra flags of each run on all training windows."""


def run_pipeline(model, train_path, test_path, *flags):
    """Train, score, and verify every test window. `verify` fails if a score differs or the budget is exceeded."""
    training = train_once(model, train_path, "--chip", "rv32ec", *flags)
    result = run_nomul("verify", model, test_path, "--on", "rv32ec")
    result |= {key: training[key] for key in ("cpu_seconds", "megabytes", "layers", "notes")}
    result["score"] = run_nomul("eval", model, test_path)["score"]
    print(
        train_path.name,
        {key: result[key] for key in ("score", "cpu_seconds", "layers", *COST_KEYS)},
        result["notes"][-1],
        file=sys.stderr,
    )
    return result


def run_all_windows(arguments, run_name, seed):
    directory, model = arguments.data, arguments.models / f"{run_name}-{seed}.nomul"
    name, extra_flags = RUNS[run_name]
    flags = "--flash", "4k", "--ram", "1k", "--seed", seed, *extra_flags.split()
    if name != "watch-raw":
        return run_pipeline(model, directory / f"{name}.npz", directory / f"{name}.npz", "--signal", *flags)
    paths = (directory / f"{name}-{split}.csv.gz" for split in ("train", "test"))
    windows = "--window", WATCH_WINDOW, "--step", WATCH_STEP, "--recording", "recording", "--group", "person"
    return run_pipeline(model, *paths, *windows, *flags)


def run_few_windows(model, signals, seed):
    with TemporaryDirectory() as directory:
        np.savez(path := Path(directory, "few.npz"), **signals._asdict())
        return run_pipeline(model, path, path, "--signal", "--flash", "8k", "--ram", 1536, "--seed", seed)


def summarize_runs(runs):
    """Return the mean accuracy, each run's, and the maximum of every cost."""
    scores = [100 * run["score"] for run in runs]
    costs = (f"{max(run[key] for run in runs):,.0f}" for key in (*COST_KEYS, "cpu_seconds", "megabytes"))
    return f"{np.mean(scores):.2f}%", " ".join(f"{score:.1f}" for score in scores), *costs


if __name__ == "__main__":
    choices = [*RUNS, *(f"few-{name}" for name in SIGNAL_SETS[1:])]
    arguments = build_training_parser(__doc__, choices).parse_args()
    columns, seeds = ("accuracy", "by seed", *COST_KEYS, "CPU seconds", "peak MB"), range(arguments.seeds)
    print_header("signals", *columns)
    for name in filter(arguments.only.__contains__, RUNS):
        print_row(name, *summarize_runs([run_all_windows(arguments, name, seed) for seed in seeds]))
    print()
    print_header(f"{WINDOWS_PER_CLASS} windows per class", *columns, "MiniRocket", "forest")
    for name in (name for name in SIGNAL_SETS if f"few-{name}" in arguments.only):
        draws = [(draw_training_windows(load_signals(arguments.data, name), seed), seed) for seed in seeds]
        peers = (np.mean([score(*draw) for draw in draws]) for score in (score_minirocket, score_forest))
        runs = [run_few_windows(arguments.models / f"few-{name}-{seed}.nomul", draw, seed) for draw, seed in draws]
        print_row(name, *summarize_runs(runs), *(f"{score:.2%}" for score in peers))
