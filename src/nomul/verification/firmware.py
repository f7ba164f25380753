"""Execution of exported C, named `model`, on the host or on an emulated chip."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from nomul.targets import McuTarget
from nomul.util.optional import require_modules
from nomul.util.tools import count_source_bytes, read_output_file, run_tool
from nomul.verification.compilers import Compiler
from nomul.verification.harness import POISON_BYTE, write_harness
from nomul.verification.image import link_image
from nomul.verification.results import (
    InputStreams,
    InputVectors,
    RunResult,
    StreamResult,
    UpdateSamples,
    summarize_costs,
)

if TYPE_CHECKING:
    from nomul.verification.emulator import Emulator

# Bytes of source times calls. Sanitized code at -O0 is several times faster than this.
_HOST_WORK_PER_SECOND = 10**7


def run_on_host(directory: Path, vectors: InputVectors, compiler: Compiler) -> RunResult:
    """Compile the export in `directory` with a harness, and run `vectors` through it."""
    samples, row_count = vectors.update_samples, len(vectors.rows)
    write_harness(directory / "host.c", update_samples=samples, input_count=vectors.rows[0].size)
    compiler.build(directory, "model.c", "host.c", "-o", "host.exe")
    vectors.rows.tofile(directory / "rows.bin")
    if samples:
        samples.rows.tofile(directory / "inputs.bin")
        samples.targets.tofile(directory / "targets.bin")
    call_count = row_count * vectors.samples_per_row + (len(samples.rows) if samples else 0)
    work = call_count * count_source_bytes(directory, "*.c")
    run_tool([str(directory / "host.exe")], directory, work / _HOST_WORK_PER_SECOND)
    output = read_output_file(directory / "outputs.bin", "host.exe", 4 * row_count * (1 + vectors.score_count))
    state = read_output_file(directory / "state.bin", "host.exe") if samples else b""
    return RunResult(compiler.format_version(), np.frombuffer(output, np.int32).reshape(row_count, -1), state=state)


def run_on_emulator(directory: Path, vectors: InputVectors, target: McuTarget, compiler: Compiler) -> RunResult:
    """Link the export in `directory` for `target`, and run `vectors` through it in Unicorn."""
    require_modules("verify", "unicorn")
    from nomul.verification.emulator import Emulator

    function = "model_predict_learnt" if vectors.update_samples else "model_predict"
    image = link_image(directory, ["model.c"], [function], target.name, compiler)
    emulator, scores_size = Emulator(image, target.name), 4 * vectors.score_count
    input_address, scores_address = emulator.allocate(vectors.rows[0].nbytes), emulator.allocate(scores_size)
    arguments, state, update_metrics = [input_address, scores_address], b"", dict[str, float]()
    if samples := vectors.update_samples:
        arguments.insert(0, emulator.allocate(samples.state_size))
        state, update_metrics = _run_updates(emulator, samples, *arguments)
    outputs = np.zeros((len(vectors.rows), 1 + vectors.score_count), np.int32)
    instructions, cycles = np.zeros((2, len(vectors.rows)))
    for index, row in enumerate(vectors.rows):
        emulator.write(input_address, row.tobytes())
        outputs[index, 0], instructions[index] = emulator.call(function, arguments)
        cycles[index] = emulator.cycle_count
        outputs[index, 1:] = np.frombuffer(emulator.read(scores_address, scores_size), "<i4")
    metrics = image.compute_metrics(emulator.measure_stack_depth(function, arguments))
    metrics |= summarize_costs("instructions", instructions, vectors.data_row_count)
    metrics |= summarize_costs("cycles", cycles, vectors.data_row_count) if target.has_cycle_table else {}
    return RunResult(compiler.format_version(), outputs, metrics | update_metrics, state)


def _run_updates(
    emulator: Emulator, samples: UpdateSamples, state_address: int, input_address: int, target_address: int
) -> tuple[bytes, dict[str, float]]:
    """Reset the state and learn from `samples`. Return the final state, which stays in RAM, and the metrics."""
    emulator.write(state_address, bytes([POISON_BYTE]) * samples.state_size)
    emulator.call("model_reset", [state_address])
    calls = []
    for row, target in zip(samples.rows, samples.targets, strict=True):
        emulator.write(input_address, row.tobytes())
        emulator.write(target_address, target.tobytes())
        arguments = [state_address, input_address, target_address if len(target) > 1 else int(target[0])]
        calls.append((emulator.call("model_learn", arguments)[1], row.tobytes(), arguments))
    state, (_, slowest_row, arguments) = emulator.read(state_address, samples.state_size), max(calls)
    # The slowest call reached the deepest function, and most likely does so again from the initial state.
    emulator.call("model_reset", [state_address])
    emulator.write(input_address, slowest_row)
    ram = emulator.measure_stack_depth("model_learn", arguments) + len(state)
    emulator.write(state_address, state)
    return state, summarize_costs("update_instructions", np.array([call[0] for call in calls])) | {"update_ram": ram}


def stream_on_host(directory: Path, streams: InputStreams, compiler: Compiler) -> StreamResult:
    """Compile the export in `directory` with a harness, and push every sample of `streams` through it."""
    write_harness(directory / "stream_host.c", poison=POISON_BYTE, has_detector=streams.has_detector)
    compiler.build(directory, "model.c", "stream_host.c", "-o", "host.exe")
    samples = streams.pack_samples()
    samples.tofile(directory / "samples.bin")
    work = len(samples) * count_source_bytes(directory, "*.c")
    run_tool([str(directory / "host.exe")], directory, work / _HOST_WORK_PER_SECOND)
    output = read_output_file(directory / "results.bin", "host.exe")
    records = np.frombuffer(output, np.int32).reshape(-1, 2 + streams.score_count + streams.has_detector)
    indices, outputs, events = np.hsplit(records, [1, 2 + streams.score_count])
    return StreamResult(indices.ravel(), outputs, events.ravel(), {}, {})
