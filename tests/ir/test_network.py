import copy
import math
import pickle

import numpy as np
import pytest
from random_networks import generate_network

from nomul import Clamp, LookupTable, Model, NomulError
from nomul.ir import Dense, IndicatorFeature, Requantize, reference
from nomul.ir.prune import prune_network
from nomul.ir.test_vectors import generate_boundary_inputs


def test_reference_matches_manual_calculation():
    network = Model.from_arrays(
        [[[1, -1], [1, 1]], [[1, 0], [-1, 1]]], [[-3, 1], [0, 2]], [1, 0], activation=Clamp(0, 100)
    )
    # (10 - 4 - 3) >> 1 = 1 and (14 + 1) >> 1 = 7; then 300 saturates at 255, and both neurons at 100.
    assert reference.compute_scores(network, np.array([[10, 4], [300, -5]])).tolist() == [[1, 8], [100, 2]]


def test_tie_selects_lowest_class_index():
    network = Model.from_arrays([[[0], [1], [1]]], [[0, 0, 0]], classes=["a", "b", "c"])
    assert network.predict([[0], [5]]).tolist() == ["a", "b"]


def test_lookup_table_clamps_its_index():
    network = Model.from_arrays([[[1]], [[1]]], [[-2], [0]], activation=LookupTable(-1, (7, -8, 9)))
    assert network.scores([[0], [1], [2], [3], [200]]).ravel().tolist() == [7, 7, -8, 9, 9]


@pytest.mark.parametrize("seed", range(40))
def test_values_stay_in_inferred_ranges_and_pruning_preserves_scores(seed):
    network = generate_network(seed)
    quantized_inputs = generate_boundary_inputs(network, 300, seed)
    values = network.encoding.feature_table.evaluate(quantized_inputs)
    for layer, types in zip(network.inference_layers, network.layer_types, strict=True):
        inputs, values = values, layer.evaluate(values)
        for tensor, (shape, (low, high)) in ((inputs, types.input), (values, types.output)):
            assert tensor.shape[1:] == shape
            assert ((low <= tensor) & (tensor <= high)).all()
    assert np.array_equal(reference.compute_scores(prune_network(network), quantized_inputs), values)


@pytest.mark.parametrize(
    ("weights", "offsets", "message"),
    [
        ([[[0.5]]], [[0]], "must be integers"),
        ([[[1, 1]], [[1, 1]]], [[0], [0]], r"layer 2: expected an input of shape \(2,\), got \(1,\)"),
        ([[[1]]], [[0, 0]], "1 neurons has 2 bias values"),
        ([[[40000]]], [[0]], "must be in -32767..32767"),
        ([[[32767] * 300]], [[0]], "must fit 32 bits"),
    ],
)
def test_from_arrays_rejects_invalid_network(weights, offsets, message):
    with pytest.raises(NomulError, match=message):
        Model.from_arrays(weights, offsets)


def test_layer_is_immutable():
    weights = np.ones((1, 2), int)
    layer = Dense(weights, np.zeros(1), Requantize(np.zeros(1)))
    weights[0, 0] = 0
    assert layer.weights[0, 0] == 1
    with pytest.raises(ValueError, match="WRITEABLE"):
        layer.weights.flags.writeable = True
    with pytest.raises(AttributeError):
        layer.weight_dtype = "int8"


def test_model_pickles_and_copies_after_predict():
    network = Model.from_arrays([[[1, -1]]], [[0]])
    network.predict([[1, 2]])
    assert pickle.loads(pickle.dumps(network)) == copy.deepcopy(network) == network


def compute_feature_by_formula(feature, spec, value):
    if isinstance(feature, IndicatorFeature):
        return feature.max_value if value == feature.code else 0
    value = spec.fill_value if value == spec.missing_code else value
    return feature.base + math.floor(
        (sorted([feature.start, value, feature.stop])[1] - feature.start) / 2**feature.shift
    )


@pytest.mark.parametrize("seed", range(20))
def test_feature_table_matches_documented_formula(seed):
    network = generate_network(seed)
    encoding, rows = network.encoding, generate_boundary_inputs(network, 60, seed)
    expected = [
        [compute_feature_by_formula(f, encoding.inputs[f.input_index], row[f.input_index]) for f in encoding.features]
        for row in rows.tolist()
    ]
    assert encoding.feature_table.evaluate(rows).tolist() == expected
    assert encoding.compute_features(rows).tolist() == expected


def test_layers_compare_by_value():
    def build_layer(maximum):
        return Dense(np.eye(2), np.zeros(2), Requantize.from_activation([0, 1], Clamp(0, maximum)))

    assert len({build_layer(7), build_layer(7), build_layer(8), build_layer((7, 8))}) == 3
