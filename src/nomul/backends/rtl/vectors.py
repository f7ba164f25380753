"""The file of inputs and expected outputs that a testbench reads, in hexadecimal 32-bit words."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from nomul.backends.rtl.lowering import count_fields
from nomul.backends.rtl.netlist import Port
from nomul.backends.text import SIGNATURE
from nomul.errors import require
from nomul.ir import IntArray, Network
from nomul.ir.reference import split_stream
from nomul.ir.test_vectors import compute_expected_outputs, generate_boundary_inputs, generate_boundary_streams

_DEFAULT_ROW_COUNT, _DEFAULT_IMAGE_COUNT = 100, 16

type Vectors = IntArray | Sequence[IntArray]
"""Quantized inputs, (rows, inputs), or for a signal network its streams, each (samples, channels)."""


class VectorFile(NamedTuple):
    """`record_count` is the number of rows or of streams."""

    text: str
    record_count: int
    word_count: int


def format_vectors(network: Network, port: Port, vectors: Vectors | None, latency: int) -> VectorFile:
    """Return the file for `vectors`, or else for boundary inputs, for a design of `latency` clock cycles."""
    if network.signal:
        return _format_streams(network, port, vectors, latency)
    if network.image_convolutions:
        return _format_images(network, port, vectors, latency)
    return _format_rows(network, port, vectors)


def _format_rows(network: Network, port: Port, rows: Vectors | None) -> VectorFile:
    """Return the file for `rows` of a table network, (rows, inputs), or else for boundary inputs."""
    if rows is None:
        rows = generate_boundary_inputs(network, _DEFAULT_ROW_COUNT, bounds=(port.low, port.high))
    rows = np.asarray(rows)
    _require_port_range(port, rows)
    words = np.hstack([rows, compute_expected_outputs(network, rows)])
    return _format_file("Each line: the inputs, the class, the scores.", [words], len(rows))


def _format_streams(network: Network, port: Port, streams: Vectors | None, latency: int) -> VectorFile:
    """Return the file for `streams` of a signal network, each (samples, channels), or else for boundary streams."""
    assert network.signal
    window, step = network.signal.window, network.signal.step
    if streams is None:
        # Two windows of each keep the file small.
        streams = [stream[: window + step] for stream in generate_boundary_streams(network, (port.low, port.high))]
    return _format_stream_file(
        network, port, streams, window + step * (latency // step + 1), partial(split_stream, network)
    )


def _format_images(network: Network, port: Port, images: Vectors | None, latency: int) -> VectorFile:
    """Return the file for `images`, (images, inputs), or else for boundary inputs, as one stream of pixels.

    A stream of one incomplete image precedes it, so that a reset interrupts an image.
    """
    if images is None:
        images = generate_boundary_inputs(network, _DEFAULT_IMAGE_COUNT, bounds=(port.low, port.high))
    input_count, channel_count = len(network.encoding.inputs), count_fields(network)
    pixels, pixel_count = np.reshape(images, (-1, channel_count)), input_count // channel_count

    def split_images(stream: IntArray) -> IntArray:
        return stream[: len(stream) - len(stream) % pixel_count].reshape(-1, input_count)

    streams = [pixels[-pixel_count:-1], pixels]
    return _format_stream_file(network, port, streams, pixel_count * (latency // pixel_count + 2), split_images)


def _format_stream_file(
    network: Network,
    port: Port,
    streams: Vectors,
    first_length: int,
    split_windows: Callable[[IntArray], IntArray],
) -> VectorFile:
    """Return the file for `streams`, after an extra stream of `first_length` samples, which the testbench interrupts.

    The first result of that stream must leave the pipeline before its last sample enters, which must end a window.
    """
    samples = np.concatenate(list(streams))
    _require_port_range(port, samples)
    first_stream = samples[np.arange(first_length) % len(samples)]
    blocks = []
    for stream in (first_stream, *streams):
        blocks += [np.array([[len(stream)]]), stream, compute_expected_outputs(network, split_windows(stream))]
    layout = "Each stream: its length, a line for each sample, and a line for each window's class and scores."
    return _format_file(layout, blocks, 1 + len(streams))


def _require_port_range(port: Port, inputs: IntArray) -> None:
    is_valid = port.contains_range(int(inputs.min()), int(inputs.max()))
    require(is_valid, f"vectors must be from {port.low} to {port.high}")


def _format_file(layout: str, blocks: list[IntArray], record_count: int) -> VectorFile:
    """Return a file with one line for each row of each of `blocks`."""
    lines = "".join(_format_block(block) for block in blocks if len(block))
    return VectorFile(f"// {SIGNATURE}. {layout}\n{lines}", record_count, sum(block.size for block in blocks))


def _format_block(block: IntArray) -> str:
    characters = bytearray(block.astype(">u4").tobytes().hex(" ", 4) + " ", "ascii")
    np.frombuffer(characters, np.uint8).reshape(len(block), -1)[:, -1] = ord("\n")
    return characters.decode()
