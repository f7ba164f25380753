import numpy as np
import pandas as pd
import pytest

import nomul
from nomul.data.table import convert_to_table
from nomul.data.target_selection import select_target

ROW_COUNT = 120


def build_table(layout, has_header=True):
    """Return a table; `layout` is `name:kind` for each column."""
    rng = np.random.default_rng(0)
    generators = {
        "text": lambda: rng.choice(["walk", "run", "sit"], ROW_COUNT),
        "class": lambda: rng.integers(1, 4, ROW_COUNT),
        "sorted": lambda: np.repeat([1, 2, 3], ROW_COUNT // 3),
        "sensor": lambda: rng.normal(0, 1, ROW_COUNT),
        "pixel": lambda: rng.integers(0, 16, ROW_COUNT),
        "count": lambda: rng.integers(1000, 90000, ROW_COUNT),
        "clock": lambda: 20 * np.arange(ROW_COUNT),
    }
    pairs = (column.split(":") for column in layout.split())
    frame = pd.DataFrame({name: generators[kind]() for name, kind in pairs})
    return convert_to_table(frame if has_header else frame.set_axis(range(frame.shape[1]), axis=1))


@pytest.mark.parametrize(
    ("layout", "has_header", "expected_name"),
    [
        ("heat:sensor Label:text gas:count", True, "Label"),
        ("class_id:class a:sensor b:sensor", True, "class_id"),
        ("a:sensor b:sensor label:class", True, "label"),
        ("class:class a:sensor species:text", True, "species"),
        ("motor:text speed:count power:sensor", True, "power"),
        ("motor:text x:sensor y:sensor", True, "y"),
        ("target_speed:count a:sensor error:sensor", True, "error"),
        ("a:text b:sensor c:sensor d:count", False, "x3"),
        ("a:class b:class c:class", False, "x2"),
        ("a:sensor b:sensor c:sensor", False, "x2"),
    ],
)
def test_select_target_returns_likeliest_label_column(layout, has_header, expected_name):
    table = build_table(layout, has_header)
    name, notes = select_target(table, set(), None)
    assert (name, bool(notes)) == (expected_name, expected_name != table.names[-1])


@pytest.mark.parametrize(
    ("layout", "has_header", "expected_name"),
    [
        ("a:class b:sensor c:sensor d:sensor", False, "x0"),
        ("a:sorted b:sensor c:sensor d:count", False, "x0"),
        ("a:text b:pixel c:pixel d:pixel", False, "x0"),
        ("move:text acc_x:sensor acc_y:sensor acc_z:sensor", True, "move"),
        ("kind:class ch09:sensor ch10:sensor", True, "kind"),
        ("heat:sensor activity:text gas:count", True, "activity"),
        ("a:sensor state:text millis:clock", True, "state"),
        ("label:text a:sensor room:text", True, "label"),
    ],
)
def test_select_target_rejects_ambiguous_table(layout, has_header, expected_name):
    with pytest.raises(nomul.NomulError, match=f"^'{expected_name}' looks more like the target.*--target"):
        select_target(build_table(layout, has_header), set(), None)


def test_train_uses_label_column_and_leaves_last_column_as_input(cli, machines, tmp_path):
    machines.rename(columns={"state": "label"})[["speed", "label", "heat"]].to_csv(tmp_path / "a.csv", index=False)
    result = cli("train", tmp_path / "a.csv", "-o", tmp_path / "m", "--effort", 0.05, "--hidden", 8, "--json").json
    assert (result["targets"], result["inputs"]) == (["label"], ["speed", "heat"])
