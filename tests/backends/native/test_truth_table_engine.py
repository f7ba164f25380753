import numpy as np
import pytest
from msgspec.structs import replace
from random_truth_table_networks import generate_truth_table_network, replace_readout

from nomul import NomulError
from nomul.ir import reference
from nomul.ir.test_vectors import generate_boundary_inputs


@pytest.mark.parametrize("seed", range(80))
def test_kernels_equal_reference(seed):
    network = generate_truth_table_network(seed, max_width=900 if seed % 20 == 0 else 60)
    network = replace_readout(network, seed) if seed % 3 == 2 else network
    inputs = generate_boundary_inputs(network, [1, 63, 65, 512, 700][seed % 5], seed)
    inputs = inputs.astype(np.uint8 if network.encoding.input_dtype == "uint8" else np.int64)
    expected, labels = reference.compute_scores(network, inputs), np.arange(network.output.score_count)
    assert np.array_equal(network.engine.run_quantized(inputs), expected)
    assert np.array_equal(network.engine.run_quantized(inputs, labels), expected.argmax(axis=1))
    if not any(spec.categories for spec in network.encoding.inputs):
        cells = inputs[-30:].astype(float)
        cells[np.random.default_rng(seed).random(cells.shape) < 0.2] = np.nan
        assert np.array_equal(network.scores(cells), reference.compute_scores(network, network.encode(cells)))
        assert np.array_equal([network.scores(row)[0] for row in cells[:, None]], network.scores(cells))
        assert np.array_equal([network.predict(row)[0] for row in cells[:, None]], network.predict(cells))


def test_single_image_equals_its_row_and_infinity_is_rejected():
    network = generate_truth_table_network(3, input_dtype="uint8")
    input_count = network.shape[0]
    network = replace(network, encoding=replace(network.encoding, image_shape=(1, input_count)))
    cells = generate_boundary_inputs(network, 20).astype(float)
    assert np.array_equal([network.scores(row)[0] for row in cells[:, None, None]], network.scores(cells))
    cells[0, -1] = np.inf
    for rows in (cells, cells[:1]):
        with pytest.raises(NomulError, match="infinity"):
            network.predict(rows)
    assert len(network.predict(cells[:0])) == 0
