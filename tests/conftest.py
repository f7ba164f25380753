import json
import os
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from nomul.cli import main
from nomul.errors import MissingToolError


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """A missing system tool skips a test, except in CI."""
    try:
        return (yield)
    except MissingToolError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(error))


@pytest.fixture
def cli(capfd):
    """Run a command in this process, and check its exit status."""

    def run_command(*arguments, status=0):
        capfd.readouterr()
        actual_status = main(list(map(str, arguments)))
        out, err = capfd.readouterr()
        if "is not installed" in err and status == 0:
            raise MissingToolError(err)
        assert actual_status == status, err
        return SimpleNamespace(out=out, err=err, json=json.loads(out) if "--json" in arguments and out else None)

    return run_command


@pytest.fixture(scope="session")
def machines():
    """A mixed table with missing values, whose last column follows from the others by a rule."""
    rng = np.random.default_rng(0)
    row_count = 600
    frame = pd.DataFrame(
        {
            "speed": rng.integers(0, 3000, row_count),
            "heat": rng.normal(40, 8, row_count).round(2),
            "motor": rng.choice(["ac", "dc"], row_count),
            "noise": rng.lognormal(0, 2, row_count).round(3),
        }
    )
    strained = frame.speed > np.where(frame.motor == "ac", 2000, 1000)
    frame["state"] = np.where(frame.heat > 46, "hot", np.where(strained, "strained", "fine"))
    frame.loc[rng.random(row_count) < 0.05, "noise"] = np.nan
    return frame


@pytest.fixture(scope="session")
def trained(machines, tmp_path_factory):
    """The machines table as a file, and a model trained on it."""
    directory = tmp_path_factory.mktemp("trained")
    files = SimpleNamespace(data=directory / "machines.csv", model=directory / "machines.nomul")
    machines.to_csv(files.data, index=False)
    assert main(["train", str(files.data), "-o", str(files.model), "--effort", "0.3"]) == 0
    return files
