"""Truth tables in the IR: their arithmetic, validation, file format and pruning."""

import json

import numpy as np
import pytest
from msgspec.structs import replace
from random_truth_table_networks import generate_truth_table_network

from nomul import Model, NomulError
from nomul.ir import (
    ClassificationHead,
    ClippedLinearFeature,
    Dense,
    Encoding,
    IndicatorFeature,
    InputSpec,
    Requantize,
    TruthTableLayer,
    reference,
    serialization,
)
from nomul.ir.description import list_comparisons
from nomul.ir.prune import prune_network
from nomul.ir.statistics import count_input_reads
from nomul.ir.test_vectors import generate_boundary_inputs


def build_example():
    """The features are heat >= 2.5, heat >= 7 and dc. The tables are `f0 and not f1`, `f1 xor f2`, 1 and `f2`."""
    inputs = InputSpec("heat", 0, 99, 5, 5, decimals=1), InputSpec("motor", -1, 1, -1, -1, categories=("ac", "dc"))
    features = ClippedLinearFeature(0, 24, 25), ClippedLinearFeature(0, 69, 70), IndicatorFeature(1, 1, 1)
    tables = TruthTableLayer([[0, 1], [1, 2], [0, 0], [2, 2]], [[0, 1, 0, 0], [0, 1, 1, 0], [1, 1, 1, 1], [0, 0, 0, 1]])
    readout = Dense([[1, 0, 1, 0], [0, 2, 0, 0]], [-1, 0], Requantize([0, 0]), "small")
    head = ClassificationHead("state", ("fine", "hot"))
    return Model(Encoding(inputs, "int16", features=features), (readout,), head, truth_tables=(tables,))


def test_scores_equal_the_worked_example():
    inputs = np.array([[24, 0], [25, 0], [69, 1], [70, 0], [70, 1], [-500, 1], [500, -1]])
    expected = [[0, 0], [1, 0], [1, 2], [0, 2], [0, 0], [0, 2], [0, 2]]
    assert reference.compute_scores(build_example(), inputs).tolist() == expected


def test_description_names_thresholds_and_tables():
    network = build_example()
    assert repr(network) == "<Model 2 inputs, 3 thresholds, 4 truth tables of 2 inputs and 2 population counts>"
    assert "<td>population counts</td><td>4</td><td>2</td><td>1 to 2</td>" in network._repr_html_()
    assert list_comparisons(network) == [[">= 2.5", ">= 7"], ["= 'dc'"]]
    assert count_input_reads(network).tolist() == [[4, 0], [1, 1]]


@pytest.mark.parametrize(
    ("indices", "entries", "expected_message"),
    [
        ([[0] * 7], [[0] * 128], "1 to 6 inputs, got 7"),
        (np.zeros((0, 2)), np.zeros((0, 4)), "at least one truth table"),
        ([[0, 1]], [[0, 1]], r"shape \(1, 4\), got \(1, 2\)"),
        ([[0]], [[0, 2]], "must be 0 or 1"),
        ([[0], [3], [0], [0]], [[0, 1]] * 4, "truth table layer 1: .* from 0 to 2"),
        ([[0], [-1], [0], [0]], [[0, 1]] * 4, "from 0 to 2"),
        ([[0]], [[0, 1]], r"layer 1: expected an input of shape \(4,\), got \(1,\)"),
    ],
)
def test_invalid_layer_is_rejected(indices, entries, expected_message):
    with pytest.raises(NomulError, match=expected_message):
        replace(build_example(), truth_tables=(TruthTableLayer(indices, entries),))


def test_feature_of_two_bits_is_rejected():
    network = build_example()
    encoding = replace(network.encoding, features=(ClippedLinearFeature(0, 0, 2),) * 3)
    with pytest.raises(NomulError, match="inputs of 0 or 1, got 0 to 2"):
        replace(network, encoding=encoding)


def test_file_has_entries_as_strings_with_address_0_first():
    content = json.loads(serialization.serialize_network(build_example()))
    assert content["version"] == 6
    assert content["network"]["truth_tables"][0]["entries"] == ["0100", "0110", "1111", "0001"]


@pytest.mark.parametrize("entries", [b'"010"', b'"0120"', b'""', b'"0100\\n"', b"4", b"[0,1,0,0]", b'"01000100"'])
def test_file_with_damaged_entries_is_rejected(entries):
    content = serialization.serialize_network(build_example()).replace(b'"0100"', entries)
    with pytest.raises(NomulError, match="is damaged"):
        serialization.deserialize_network(content, Model)


def test_pruning_removes_constant_and_unread_tables_and_their_features():
    network = build_example()
    assert prune_network(network).truth_tables[0].entries.tolist() == [[0, 1, 0, 0], [0, 1, 1, 0]]
    network = replace(network, layers=(replace(network.layers[0], weights=[[1, 0, 1, 0], [0, 0, 0, 0]]),))
    pruned = prune_network(network)
    assert (pruned.shape, len(pruned.encoding.features), pruned.unused_inputs) == ((2, 1, 2), 2, ("motor",))
    assert pruned.layers[0].bias.tolist() == [0, 0]


@pytest.mark.parametrize("seed", range(20))
def test_saving_and_pruning_keep_the_scores(seed):
    network = generate_truth_table_network(seed)
    assert serialization.deserialize_network(serialization.serialize_network(network), Model) == network
    inputs = generate_boundary_inputs(network, 60, seed)
    expected = reference.compute_scores(network, inputs)
    assert np.array_equal(reference.compute_scores(prune_network(network), inputs), expected)
