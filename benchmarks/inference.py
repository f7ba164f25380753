"""`Model.predict` on one core, beside ONNX Runtime's fastest session and batch size; and on two cores beside one.

The rows are uniform within each input's training range. The integer rows are the same values rounded, in the
narrowest of uint8, int16 and int32.
"""

import argparse
import math
import timeit
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numba
import numpy as np
from common import print_header, print_row
from onnx_peer import INPUT_NAME, create_sessions

import nomul
from nomul.ir import reference
from nomul.ir.description import describe_shape

MAX_BATCH_ROWS, MAX_BATCH_CELLS = 16_384, 2**21
SAMPLE_SECONDS, LARGE_BATCH_SECONDS, MAX_LARGE_BATCH_CELLS = 0.002, 0.05, 2**26


def generate_rows(model):
    """Return a batch as integers and as float32, in the units of the training data."""
    specs = model.encoding.inputs
    shape = (model.signal.window, len(specs)) if model.signal else (len(specs),)
    row_count = min(MAX_BATCH_ROWS, MAX_BATCH_CELLS // math.prod(shape))
    low, high, scale, origin = np.transpose([(spec.low, spec.high, 10.0**spec.decimals, spec.origin) for spec in specs])
    values = np.random.default_rng(0).integers(low, high + 1, (row_count, *shape)) / scale + origin
    integers = values.round()
    dtype = next(dtype for dtype in (np.uint8, np.int16, np.int32) if np.array_equal(integers.astype(dtype), integers))
    return integers.astype(dtype), values.astype(np.float32)


def time_interleaved(functions, repeat_count):
    """Return the least seconds of a call of each. Interleaving exposes all of them alike to a machine's load."""
    call_counts = [
        math.ceil(SAMPLE_SECONDS / min(timeit.repeat(function, number=1, repeat=2))) for function in functions
    ]
    samples = [
        [timeit.timeit(function, number=count) / count for function, count in zip(functions, call_counts, strict=True)]
        for _ in range(repeat_count)
    ]
    return np.min(samples, axis=0)


def compare_rows(model, batches, sessions, batch_sizes):
    """Return the seconds a row for each of `batches`, and the name and the seconds a row of the fastest peer."""
    row_count, peers = len(batches[0]), []
    for name, session, inputs in sessions:
        for size in batch_sizes:
            peers.append((name, size, partial(session.run, None, {INPUT_NAME: inputs[:size]})))
    # A short trial selects the peers that could be the fastest.
    trial_seconds = time_interleaved([peer[2] for peer in peers], 1) / [peer[1] for peer in peers]
    names, sizes, functions = zip(*(peers[index] for index in np.argsort(trial_seconds)[:3]), strict=True)
    seconds = time_interleaved([*(partial(model.predict, rows) for rows in batches), *functions], 25)
    our_seconds, peer_seconds = seconds[: len(batches)] / row_count, seconds[len(batches) :] / sizes
    return our_seconds, names[peer_seconds.argmin()], peer_seconds.min()


def predict_with_threads(thread_count, model, rows):
    numba.config.NUMBA_NUM_THREADS = thread_count
    model.predict(rows)


def run_peer_with_threads(thread_count, session, inputs, call_count):
    with ThreadPoolExecutor(thread_count) as pool:
        list(pool.map(lambda _: [session.run(None, {INPUT_NAME: inputs}) for _ in range(call_count)], range(2)))


def measure_scaling(model, rows, seconds_per_row, session, inputs):
    """Return the speedups from a second core. The peer runs two independent jobs, as a control for host load."""
    repeat_count = min(LARGE_BATCH_SECONDS / seconds_per_row / len(rows), MAX_LARGE_BATCH_CELLS / rows.size)
    large_batch = np.concatenate([rows] * math.ceil(repeat_count))
    (peer_seconds,) = time_interleaved([partial(session.run, None, {INPUT_NAME: inputs})], 1)
    call_count = math.ceil(LARGE_BATCH_SECONDS / 2 / peer_seconds)
    functions = [partial(predict_with_threads, count, model, large_batch) for count in (1, 2)]
    functions += [partial(run_peer_with_threads, count, session, inputs, call_count) for count in (1, 2)]
    seconds = time_interleaved(functions, 15)
    return seconds[::2] / seconds[1::2]


def compare_model(path, arguments):
    model = nomul.load(path)
    batches = generate_rows(model)
    for rows in batches:
        assert np.array_equal(model.scores(rows)[:20], reference.compute_scores(model, model.encode(rows[:20])))
    sessions, row_count = list(create_sessions(model, batches[1], arguments.features)), len(batches[0])
    numba.config.NUMBA_NUM_THREADS = 1
    batch = compare_rows(model, batches, sessions, [row_count // 64, row_count // 16, row_count // 4])
    single_row = compare_rows(model, [rows[:1] for rows in batches], sessions, [1])
    cells = []
    for our_seconds, peer_name, peer_seconds in (batch, single_row):
        cells += [f"{1e9 * peer_seconds:,.0f} ({peer_name})", *(f"{lead:.1f}" for lead in peer_seconds / our_seconds)]
    scaling, (_, session, inputs) = "", sessions[0]
    if arguments.two_cores:
        speedups = measure_scaling(model, batches[1], batch[0][1], session, inputs[: row_count // 16])
        scaling = "{:.2f} (peer: {:.2f})".format(*speedups)
    print_row(path.stem, describe_shape(model), *cells, scaling)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="+", help="model files with numeric inputs")
    parser.add_argument("--two-cores", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--features", action="store_true", help="the peer reads the features instead of the inputs")
    arguments = parser.parse_args()
    columns = "ONNX Runtime, ns a row", "lead from integers", "lead from float32"
    print_header("model", "layers", *(f"{size}: {name}" for size in ("batch", "one") for name in columns), "two cores")
    for model_path in arguments.models:
        compare_model(model_path, arguments)
