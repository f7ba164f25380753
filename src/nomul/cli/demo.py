"""The `demo` command."""

from pathlib import Path

from nomul.cli.options import OutputDirectory
from nomul.cli.output import print_fields
from nomul.cli.train import train_and_save
from nomul.cli.verify import print_verification
from nomul.targets import DEFAULT_MCU
from nomul.util.optional import require_modules


def run_demo(output: OutputDirectory = Path("nomul-demo")) -> None:
    """Train on scikit-learn's 8x8 digits, export C, and verify it on an emulated RISC-V."""
    from sklearn.datasets import load_digits

    from nomul.api.train_test_data import DEFAULT_HOLDOUT, TrainTestData
    from nomul.data.dataset import ColumnRoles
    from nomul.data.table import Column, Table
    from nomul.training import TrainingConfig
    from nomul.verification.verify import verify_c

    require_modules("verify", "unicorn", "elftools", "capstone")
    digits = load_digits()
    table = Table((*map(Column, digits.feature_names, digits.data.T, strict=True), Column("digit", digits.target)))
    data = TrainTestData.from_table(table, DEFAULT_HOLDOUT, ColumnRoles(keep=digits.feature_names), seed=0)
    output.mkdir(parents=True, exist_ok=True)
    model = train_and_save(data, TrainingConfig(), output / "digits.nomul")
    print_fields([("Exported", " and ".join(map(str, model.export(output, "digits", force=True))))])
    print_verification(verify_c(model, table.select_columns(digits.feature_names), DEFAULT_MCU))
