"""The input interface that training derives: types, declared ranges, scales and features."""

import numpy as np
import pandas as pd
import pytest

import nomul
from nomul.data.calibration.features import FeatureConfig, fit_features
from nomul.data.calibration.inputs import fit_inputs
from nomul.data.calibration.outliers import describe_sentinels
from nomul.data.calibration.ranges import InputRanges
from nomul.data.quantization import quantize_table
from nomul.data.table import convert_to_table
from nomul.ir import ClippedLinearFeature, Encoding

LOW_EFFORT_OPTIONS = ("--effort", 0.05, "--hidden", 8)


def fit_schema(columns, *input_ranges):
    return fit_inputs(convert_to_table(pd.DataFrame(columns)), InputRanges.from_arguments(input_ranges))


def compute_feature_rows(values, piece_count=1):
    table = convert_to_table(values[:, None])
    schema = fit_inputs(table, InputRanges())
    quantized = quantize_table(schema, table)
    features = fit_features(schema.inputs, quantized, FeatureConfig(piece_count=piece_count))
    assert all(isinstance(feature, ClippedLinearFeature) for feature in features)
    return Encoding.from_schema(schema, features).compute_features(quantized)


@pytest.mark.parametrize("maximum", [1, 30, 2047, 2048, 16000, 40000, 10**8])
def test_default_input_type_is_signed_with_headroom(maximum):
    schema = fit_schema({"a": [0, 1, maximum]})
    assert schema.input_dtype == ("int16" if maximum < 2048 else "int32")
    assert schema.input_range[0] <= -16 * maximum
    assert schema.input_range[1] >= 16 * maximum


@pytest.mark.parametrize(
    ("values", "argument", "expected_type", "expected_range"),
    [
        ([-32768, 32767], "-32768:32767", "int16", (-32768, 32767)),
        ([0, 100], "0:255", "uint8", (0, 255)),
        ([0, 100], "a=-128:127", "int8", (-128, 127)),
        ([0, 100], "0:4095", "int16", (0, 4095)),
        ([0, 100], "0:65535", "uint16", (0, 65535)),
        ([0.25, 1.5], "0:3.3", "int16", (0, 330)),
        ([0, 100, np.nan], "0:255", "int16", (-32768, 255)),
        ([0, 100, np.nan], "-32768:32767", "int32", (-(2**31), 32767)),
    ],
)
def test_declared_range_selects_narrowest_type(values, argument, expected_type, expected_range):
    schema = fit_schema({"a": values}, argument)
    assert (schema.input_dtype, schema.input_range) == (expected_type, expected_range)


def test_undeclared_column_keeps_headroom_beside_declared_one():
    assert fit_schema({"a": [0, 9], "b": [0, 5000]}, "a=0:15").input_dtype == "int32"


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int16", "uint16"])
def test_integer_dtype_declares_input_type(dtype):
    limits = np.iinfo(dtype)
    schema = fit_inputs(convert_to_table(np.array([[limits.min], [limits.max]], dtype)), InputRanges())
    assert (schema.input_dtype, schema.input_range) == (dtype, (limits.min, limits.max))


@pytest.mark.parametrize(
    ("argument", "expected_message"),
    [
        ("5", "two numbers"),
        ("9:1", "LOW < HIGH"),
        ("0:inf", "finite"),
        ("torque=0:9", "no column 'torque'"),
        ("motor=0:9", "holds categories"),
        ("speed=0:100", "outside its input range 0:100"),
        ("heat=0:1e9", "exceeds 32 bits"),
    ],
)
def test_train_rejects_invalid_input_range(cli, trained, tmp_path, argument, expected_message):
    result = cli("train", trained.data, "-o", tmp_path / "m", "--input-range", argument, status=2)
    assert expected_message in result.err


def test_input_range_reaches_header_from_command_line_and_estimator(cli, tmp_path):
    tilt = np.random.default_rng(0).integers(-32768, 32768, 200)
    frame = pd.DataFrame({"tilt": tilt, "label": tilt > 0})
    frame.to_csv(tmp_path / "tilt.csv", index=False)
    cli("train", tmp_path / "tilt.csv", "-o", tmp_path / "m", "--input-range", "-32768:32767", *LOW_EFFORT_OPTIONS)
    cli("export", tmp_path / "m", "--name", "tilt", "-o", tmp_path)
    assert "typedef int16_t tilt_input_t;" in (tmp_path / "tilt.h").read_text()
    estimator = nomul.Classifier(8, effort=0.05, input_range={"tilt": (-32768, 32767)})
    assert estimator.fit(frame[["tilt"]], frame.label).network_.encoding.input_dtype == "int16"


@pytest.mark.parametrize("piece_count", [1, 6])
@pytest.mark.parametrize(("sign", "exponents"), [(1, (-6, 3)), (-1, (-3, 3)), (1, (0, 8))])
def test_features_resolve_every_decade(sign, exponents, piece_count):
    logarithms = np.random.default_rng(0).uniform(*exponents, 2000)
    features = compute_feature_rows(sign * 10**logarithms, piece_count)
    for exponent in range(*exponents):
        assert len(np.unique(features[np.floor(logarithms) == exponent], axis=0)) >= 8


def test_range_beyond_32_bits_is_rejected_unless_declared():
    values = 10 ** np.random.default_rng(0).uniform(-12, 3, 2000)
    with pytest.raises(nomul.NomulError, match=r"'a' spans more orders of magnitude.*logarithm"):
        fit_schema({"a": values})
    assert fit_schema({"a": values}, "0:1000").input_dtype == "int32"


def test_rounding_noise_around_zero_does_not_set_the_scale():
    rng = np.random.default_rng(0)
    values = np.where(rng.random(2000) < 0.5, rng.normal(0, 1e-17, 2000), rng.random(2000))
    assert fit_schema({"a": values}).inputs[0].decimals <= 4


@pytest.mark.parametrize("fraction", [0.02, 0.12, 0.6])
@pytest.mark.parametrize("sentinels", [[-9999], [65535], [-99], [-999.9, 9999], [3.4e38]])
def test_sentinel_costs_no_resolution_and_is_reported(sentinels, fraction):
    rng = np.random.default_rng(0)
    values = rng.uniform(18, 28, 1000).round(1)
    is_sentinel = rng.random(1000) < fraction
    values[is_sentinel] = rng.choice(sentinels, is_sentinel.sum())
    features = compute_feature_rows(values)
    assert len(np.unique(features[~is_sentinel], axis=0)) >= 0.9 * len(np.unique(values[~is_sentinel]))
    assert not set(map(tuple, features[is_sentinel])) & set(map(tuple, features[~is_sentinel]))
    notes = describe_sentinels(convert_to_table(values[:, None]))
    assert [float(note.rpartition("--missing ")[2]) for note in notes] == sentinels


def test_distant_clusters_are_both_resolved():
    rng = np.random.default_rng(0)
    values = rng.normal(0, 1, 1000) + 5000 * (np.arange(1000) % 2)
    features = compute_feature_rows(values)
    assert min(len(np.unique(features[start::2], axis=0)) for start in (0, 1)) >= 50


def test_columns_without_sentinels_get_no_note():
    rng = np.random.default_rng(0)
    columns = [rng.normal(0, 1, 500), rng.lognormal(0, 2, 500), rng.integers(0, 2, 500), rng.poisson(0.3, 500)]
    assert describe_sentinels(convert_to_table(np.column_stack(columns))) == []
