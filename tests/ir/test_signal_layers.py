"""The convolution, the pool and the backbone, against formulas in plain Python integers."""

import numpy as np
import pytest
from msgspec.structs import replace
from random_networks import generate_network
from random_signal_networks import generate_signal_network, generate_stream

from nomul import Clamp, NomulError
from nomul.ir import Backbone, Conv1d, Dense, Pool1d, Range, Requantize, SignalFormat, TensorType, reference

UINT8 = Clamp(0, 255)


def build_convolution(weights, kernel_size, activation=UINT8, weight_dtype="ternary", **options):
    zeros = np.zeros(len(weights))
    filters = Dense(np.array(weights), zeros, Requantize.from_activation(zeros, activation), weight_dtype)
    return Conv1d(filters, kernel_size, **options)


def build_pool(size, bias=(0,), activation=UINT8, max_channel_count=0):
    return Pool1d(size, np.array(bias), Requantize.from_activation(np.zeros(len(bias)), activation), max_channel_count)


def build_sequence_type(length, channel_count=1, low=0, high=255):
    return TensorType((length, channel_count), Range(np.full(channel_count, low), np.full(channel_count, high)))


def requantize_value(requantize, channel, accumulator):
    maximum = int(requantize.maximum[channel] if requantize.maximum.ndim else requantize.maximum)
    value = min(max(accumulator // 2 ** int(requantize.shift[channel]), requantize.minimum), maximum)
    return value if requantize.table is None else int(requantize.table[value - requantize.minimum])


def convolve_sequence(layer, sequence):
    weights, bias, outputs = layer.filters.weights.tolist(), layer.filters.bias.tolist(), []
    start, channel_count = 0, len(sequence[0])
    while start + (layer.kernel_size - 1) * layer.dilation < len(sequence):
        outputs.append([])
        for index, row in enumerate(weights):
            accumulator = bias[index]
            for tap in range(layer.kernel_size):
                for channel in range(channel_count):
                    accumulator += row[tap * channel_count + channel] * sequence[start + tap * layer.dilation][channel]
            outputs[-1].append(requantize_value(layer.filters.requantize, index, accumulator))
        start += layer.stride
    return outputs


def pool_sequence(pool, sequence):
    outputs = []
    for start in range(0, len(sequence) - pool.size + 1, pool.size):
        for channel, bias in enumerate(pool.bias.tolist()):
            reduce = max if channel >= len(pool.bias) - pool.max_channel_count else sum
            accumulator = bias + reduce(sequence[start + offset][channel] for offset in range(pool.size))
            outputs.append(requantize_value(pool.requantize, channel, accumulator))
    return outputs


def test_convolution_matches_manual_calculation():
    # Output p is x[2p + 3] - x[2p], so tap 0 is the oldest.
    layer = build_convolution([[-1, 1]], 2, stride=2, dilation=3)
    assert layer.evaluate(np.array([1, 2, 4, 8, 16, 32, 64, 999, 5]).reshape(1, -1, 1)).ravel().tolist() == [7, 28, 255]


def test_pool_sums_leading_channels_takes_maximum_of_trailing_and_ignores_partial_bin():
    inputs = np.array([[[1, 1], [2, 7], [3, 3], [4, 2], [99, 99]]])
    assert build_pool(2, (10, 0), max_channel_count=1).evaluate(inputs).tolist() == [[[13, 7], [17, 3]]]


@pytest.mark.parametrize("seed", range(24))
def test_backbone_matches_loops_and_stays_in_inferred_types(seed):
    network = generate_signal_network(seed, max_width=6)
    backbone, stream = network.backbone, generate_stream(network.encoding, 30 * network.signal.window, seed + 1)
    values = network.encoding.feature_table.evaluate(stream).reshape(30, network.signal.window, -1)
    sequence = values[7].tolist()
    for layer in backbone.convolutions:
        sequence = convolve_sequence(layer, sequence)
    assert reference.compute_dense_inputs(network, stream.reshape(30, -1))[7].tolist() == pool_sequence(
        backbone.pool, sequence
    )
    for layer, types in zip((*backbone.convolutions, backbone.pool), network.backbone_types, strict=True):
        values, (shape, (low, high)) = layer.evaluate(values), types.output
        assert values.shape[1:] == shape
        assert ((low <= values) & (values <= high)).all()


def test_inferred_accumulator_ranges_are_attained():
    types = build_convolution([[1, -3, 0, 2]], 2, weight_dtype="small").infer_types(build_sequence_type(5, 2, -2, 10))
    assert types.accumulator_range.bounds == (-2 - 30 - 4, 10 + 6 + 20)
    low, high = build_pool(4, (5, 5), max_channel_count=1).infer_types(build_sequence_type(9, 2, -2, 10))[1]
    assert (low.tolist(), high.tolist()) == ([-3, 3], [45, 15])


@pytest.mark.parametrize(
    ("build_node", "expected_message"),
    [
        (lambda: build_convolution([[1]], 0), "kernel_size must be from 1 to 65,535, got 0"),
        (lambda: build_convolution([[1]], 1, stride=0), "stride must be from 1 to 65,535, got 0"),
        (lambda: build_convolution([[1]], 1, dilation=-1), "dilation must be from 1 to 65,535, got -1"),
        (lambda: build_convolution([[1, 1, 1]], 2), "3 weights cannot have a kernel_size of 2"),
        (lambda: build_convolution([[1]], 1, None), "needs an activation"),
        (lambda: build_convolution([[9]], 1, weight_dtype="int8"), "ternary or small weights"),
        (lambda: build_pool(0), "size must be from 1 to 65535, got 0"),
        (lambda: build_pool(2, max_channel_count=2), "max_channel_count must be from 0 to 1"),
        (lambda: build_pool(2, activation=None), "must end in a clamp"),
        (lambda: SignalFormat(2**16, 1), "window must be from 1 to 65,535"),
        (lambda: SignalFormat(8, 0), "step must be from 1"),
        (lambda: SignalFormat(8, 8, float("nan")), "rate must be a positive number"),
    ],
)
def test_invalid_node_is_rejected(build_node, expected_message):
    with pytest.raises(NomulError, match=expected_message):
        build_node()


@pytest.mark.parametrize(
    ("input_type", "pool", "expected_message"),
    [
        (build_sequence_type(20, 2), build_pool(1), "convolution 1: expected 1 input channels, got 2"),
        (build_sequence_type(4), build_pool(1), "convolution 1: the kernel spans 5 inputs, but there are only 4"),
        (build_sequence_type(20), build_pool(1, (0, 0)), "the pool: expected 2 channels, got 1"),
        (build_sequence_type(20), build_pool(17), "the pool: a bin has 17 positions, but there are only 16"),
        (build_sequence_type(40000, high=65535), build_pool(32769), "the pool: accumulators must fit 32 bits"),
    ],
)
def test_backbone_rejects_wrong_shape_and_overflow(input_type, pool, expected_message):
    backbone = Backbone((build_convolution([[1, 1]], 2, Clamp(0, 65535), dilation=4),), pool)
    with pytest.raises(NomulError, match=expected_message):
        backbone.infer_types(input_type)


def test_network_rejects_inconsistent_signal_format():
    table_network = generate_network(0)
    with pytest.raises(NomulError, match="a backbone and a signal format need each other"):
        replace(table_network, encoding=replace(table_network.encoding, signal=SignalFormat(8, 8)))
    network = next(network for network in map(generate_signal_network, range(20)) if network.backbone.stride > 1)
    with pytest.raises(NomulError, match=f"stride {network.backbone.stride} must divide"):
        replace(network, encoding=replace(network.encoding, signal=SignalFormat(network.signal.window, 1)))


@pytest.mark.parametrize(("sample_count", "window_count"), [(0, 0), (4, 0), (5, 1), (11, 1), (12, 2), (25, 3)])
def test_stream_is_split_at_multiples_of_step(sample_count, window_count):
    class Network:
        signal = SignalFormat(5, 7)

    windows = reference.split_stream(Network, np.arange(sample_count)[:, None])
    assert windows[..., 0].tolist() == [list(range(7 * index, 7 * index + 5)) for index in range(window_count)]
    assert Network.signal.count_windows(sample_count) == window_count
