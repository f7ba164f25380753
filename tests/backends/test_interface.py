"""Export rejects a replacement file whose interface differs."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace
from random_image_networks import generate_trained_image_shape

from nomul import Model, NomulError
from nomul.data.calibration.inputs import fit_inputs
from nomul.data.calibration.ranges import InputRanges
from nomul.data.table import convert_to_table
from nomul.ir import (
    ClassificationHead,
    ClippedLinearFeature,
    Dense,
    Encoding,
    InputSpec,
    RegressionHead,
    RegressionTarget,
    Requantize,
)

FORMATS = ("c", "arduino", "verilog", "vhdl", "onnx")
RELEASED_EXPORTS = Path(__file__).with_name("version1")
CURRENT = InputSpec('current: "peak" */', 10, 900, -32768, 50, decimals=2, unit="A")
SPEED = InputSpec("speed", 10, 900, 50, 50)
MOTOR = InputSpec("motor", -1, 1, -1, -1, categories=("ac", "dc"))
CLASSIFICATION_HEAD = ClassificationHead("state", ("fine", "hot"))
REGRESSION_HEAD = RegressionHead((RegressionTarget("flow", 0.25, 3.0), RegressionTarget("head", 1e-5, -2.0)))


def build_model(inputs=(CURRENT, SPEED, MOTOR), output=CLASSIFICATION_HEAD, weight=1):
    features = tuple(ClippedLinearFeature(index, spec.low, spec.high) for index, spec in enumerate(inputs))
    weights, zeros = np.full((output.score_count, len(inputs)), weight), np.zeros(output.score_count)
    return Model(
        Encoding(inputs, "int16", features=features), (Dense(weights, zeros, Requantize(zeros), "small"),), output
    )


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


INTERFACE_CHANGES = {
    "input 0 changes": build_model((SPEED, CURRENT, MOTOR)),
    "input 2 changes from .motor. to none": build_model((CURRENT, SPEED)),
    "scale or origin of input .current.*1e2.*1e1": build_model((replace(CURRENT, decimals=1), SPEED, MOTOR)),
    "scale or origin of input .speed.*1000": build_model((CURRENT, replace(SPEED, origin=1000.0), MOTOR)),
    "unit of input": build_model((replace(CURRENT, unit="mA"), SPEED, MOTOR)),
    "sentinel of input .* from -32768": build_model((replace(CURRENT, missing_code=50), SPEED, MOTOR)),
    "category code 0 of input .motor": build_model((CURRENT, SPEED, replace(MOTOR, categories=("dc", "ac")))),
    "class 0 changes from .fine. to .hot": build_model(output=ClassificationHead("state", ("hot", "fine"))),
    "sentinel of input .speed. changes from none": build_model((CURRENT, replace(SPEED, missing_code=-32768), MOTOR)),
    "class 0 changes from .fine. to none": build_model(output=REGRESSION_HEAD),
}
RETRAINED_MODEL = build_model(
    (
        replace(CURRENT, low=0, high=1000),
        replace(SPEED, missing_code=60, fill_value=60),
        replace(MOTOR, high=2, categories=("ac", "dc", "brushless")),
    ),
    weight=-3,
)


@pytest.mark.parametrize("output_format", FORMATS)
def test_changed_interface_is_rejected_unless_forced(output_format, tmp_path):
    for expected_message, model in INTERFACE_CHANGES.items():
        build_model().export(tmp_path, to=output_format, force=True)
        original_files = read_files(tmp_path)
        with pytest.raises(NomulError, match=f"{expected_message}.*--like.*--force"):
            model.export(tmp_path, to=output_format)
        assert read_files(tmp_path) == original_files
        model.export(tmp_path, to=output_format, force=True)
        assert read_files(tmp_path) != original_files


@pytest.mark.parametrize("output_format", FORMATS)
@pytest.mark.parametrize("change", [{"scale": 2e-5}, {"offset": 2.0}])
def test_changed_score_scale_or_offset_is_rejected(output_format, change, tmp_path):
    build_model(output=REGRESSION_HEAD).export(tmp_path, to=output_format)
    build_model(output=REGRESSION_HEAD, weight=2).export(tmp_path, to=output_format)
    changed = RegressionHead((REGRESSION_HEAD.targets[0], replace(REGRESSION_HEAD.targets[1], **change)))
    with pytest.raises(NomulError, match="score 1 changes"):
        build_model(output=changed).export(tmp_path, to=output_format)


@pytest.mark.parametrize("output_format", FORMATS)
def test_new_range_weights_and_appended_category_are_accepted(output_format, tmp_path):
    build_model().export(tmp_path, to=output_format)
    original_files = read_files(tmp_path)
    RETRAINED_MODEL.export(tmp_path, to=output_format)
    assert read_files(tmp_path) != original_files


@pytest.mark.parametrize("output_format", FORMATS)
def test_appended_class_is_reported_and_removed_class_is_rejected(output_format, tmp_path, caplog):
    build_model().export(tmp_path, to=output_format)
    build_model(output=ClassificationHead("state", ("fine", "hot", "worn"))).export(tmp_path, to=output_format)
    assert caplog.messages == ['the code that uses this model must handle its new classes: "worn"']
    with pytest.raises(NomulError, match=r"class 2 changes from .worn. to none"):
        build_model().export(tmp_path, to=output_format)


@pytest.mark.parametrize("arch", ["parallel", "folded"])
def test_changed_verilog_field_width_is_rejected(arch, tmp_path):
    build_model().export(tmp_path, to="verilog", arch=arch, input_bits=20, axi=True)
    with pytest.raises(NomulError, match=r"field changes from 20-bit .* to 24-bit"):
        build_model().export(tmp_path, to="verilog", arch=arch, input_bits=24, axi=True)


def test_changed_image_size_is_rejected(tmp_path):
    pixels = build_model(tuple(InputSpec(f"x{index}", 0, 255, 0, 0) for index in range(6)))
    wide, tall = (replace(pixels.encoding, input_dtype="uint8", image_shape=size) for size in ((2, 3), (3, 2)))
    replace(pixels, encoding=wide).export(tmp_path)
    with pytest.raises(NomulError, match="2 rows of 3 pixels"):
        replace(pixels, encoding=tall).export(tmp_path)


def test_float_images_have_one_macro_whose_scale_is_compared(tmp_path):
    def build_image_model(factor):
        images = factor * np.random.default_rng(0).random((50, 2, 3))
        model = build_model(fit_inputs(convert_to_table(images), InputRanges()).inputs)
        return replace(model, encoding=replace(model.encoding, image_shape=(2, 3)))

    build_image_model(1).export(tmp_path)
    assert re.findall(r"#define model_ENCODE_(\w+)", (tmp_path / "model.h").read_text()) == ["PIXEL"]
    build_image_model(0.9).export(tmp_path)
    with pytest.raises(NomulError, match=r"scale or origin of input an image of 2 rows.*1e3.*1e2"):
        build_image_model(10).export(tmp_path)


def test_changed_channel_count_is_rejected(tmp_path):
    gray, color = (generate_trained_image_shape([((3, 1, 1), 2, 4, 7)], [(10, 5)], s) for s in ((4, 4), (4, 4, 3)))
    gray.export(tmp_path)
    with pytest.raises(NomulError, match="4 pixels to an image of 4 rows of 4 pixels of 3 channels"):
        color.export(tmp_path)


@pytest.mark.parametrize(("output_format", "options"), [("c", {}), ("verilog", {"input_bits": 20})])
def test_files_of_version_1_are_compared(output_format, options, tmp_path):
    shutil.copytree(RELEASED_EXPORTS, tmp_path, dirs_exist_ok=True)
    for expected_message, model in INTERFACE_CHANGES.items():
        with pytest.raises(NomulError, match=expected_message):
            model.export(tmp_path, to=output_format, **options)
    assert RETRAINED_MODEL.export(tmp_path, to=output_format, **options)


def test_header_without_comments_is_rejected(tmp_path):
    (tmp_path / "model.h").write_text("/* Generated by nomul. */\n")
    with pytest.raises(NomulError, match="missing or edited"):
        build_model().export(tmp_path)


def test_force_option_replaces_only_files_that_nomul_wrote(cli, tmp_path):
    build_model().export(tmp_path)
    build_model((SPEED, CURRENT, MOTOR)).save(tmp_path / "new.nomul")
    assert cli("export", tmp_path / "new.nomul", "-o", tmp_path, status=2).err.count("\n") == 1
    cli("export", tmp_path / "new.nomul", "-o", tmp_path, "--force")
    (tmp_path / "model.c").write_text("int user_code;")
    assert "not written by nomul" in cli("export", tmp_path / "new.nomul", "-o", tmp_path, "--force", status=2).err
