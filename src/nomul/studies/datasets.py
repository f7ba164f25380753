"""The studies' public data sets, from a directory or from OpenML."""

import warnings
from pathlib import Path

import numpy as np

from nomul.data.quantization import quantize_table
from nomul.data.readers.dispatch import read_table
from nomul.data.table import convert_to_table
from nomul.errors import NomulError, require
from nomul.ir import ClassificationHead, FloatArray, IntArray
from nomul.training import TrainingSet

_OPENML_IDS = {"pima": 37, "semeion": 1501, "usps": 41082, "pendigits": 32}
TRAINING_ROW_COUNTS = {"pendigits": 7494, "usps": 7291}
"""The data sets with a standard split, whose training rows come first."""


def load_dataset(name: str, directory: Path | None) -> tuple[FloatArray, IntArray]:
    """Return the inputs, (rows, columns), and the class indices of the data set `name`.

    Raises:
        NomulError: `directory` has no such data set, or it is None and OpenML is unreachable.
    """
    inputs, labels = _fetch_from_openml(name) if directory is None else _read_csv_files(name, directory)
    return inputs.astype(np.float64), np.unique(labels, return_inverse=True)[1]


def load_standard_split(name: str, directory: Path | None) -> tuple[TrainingSet, IntArray, IntArray]:
    """Return the training set of one of `TRAINING_ROW_COUNTS`, its quantized test inputs, and their class indices."""
    (inputs, labels), count = load_dataset(name, directory), TRAINING_ROW_COUNTS[name]
    head = ClassificationHead("digit", tuple(range(labels.max() + 1)))
    training_set = TrainingSet.from_table(convert_to_table(inputs[:count]), head, labels[:count])
    return training_set, quantize_table(training_set.schema, convert_to_table(inputs[count:])), labels[count:]


def _read_csv_files(name: str, directory: Path) -> tuple[FloatArray, IntArray]:
    matches = (sorted(directory.glob(f"{name}{suffix}.csv*")) for suffix in ("", "-train", "-test"))
    tables = [read_table(paths[0]).columns for paths in matches if paths]
    require(tables, f"{directory} contains neither {name}.csv nor {name}-train.csv and {name}-test.csv")
    inputs = np.vstack([np.column_stack([column.to_numbers() for column in table[:-1]]) for table in tables])
    labels = [np.array(categories)[codes] for categories, codes in (table[-1].factorize() for table in tables)]
    return inputs, np.concatenate(labels)


def _fetch_from_openml(name: str) -> tuple[FloatArray, IntArray]:
    from sklearn.datasets import fetch_openml

    try:
        with warnings.catch_warnings(action="ignore"):
            dataset = fetch_openml(data_id=_OPENML_IDS[name], as_frame=False, parser="liac-arff", n_retries=1)
    except (OSError, ValueError) as error:
        raise NomulError(f"cannot fetch {name} from OpenML ({error}); set --data to its local directory") from None
    return dataset.data, dataset.target
