"""The gradient method's choice between networks of adders and networks of truth tables."""

from nomul.cost.luts import estimate_luts
from nomul.errors import CheckFailedError
from nomul.ir import Network
from nomul.training.finalist import Finalist
from nomul.training.gradient.distillation import DistillationTrainer
from nomul.training.gradient.selection import select_dense_network
from nomul.training.image.selection import ImageTrainer
from nomul.training.model_type import includes_truth_tables
from nomul.training.progress import ProgressReporter
from nomul.training.training_set import TrainingConfig, TrainingSet
from nomul.training.truth_tables.selection import TruthTableTrainer

_ERROR_PER_BUDGET = 0.002
"""The validation error that the whole budget is worth, so that the smaller of two equally accurate designs wins."""


def train_best_family(training_set: TrainingSet, config: TrainingConfig, reporter: ProgressReporter) -> Network:
    """Train a trial of each family that `config` allows, and return the calibrated final network of the better."""
    trainer = DistillationTrainer(training_set, config, reporter)
    if not includes_truth_tables(training_set, config):
        return _select_adders(trainer).train_final()
    tables = TruthTableTrainer(trainer)
    if config.model_type == "lut":
        return tables.train_final()
    if not (table_trial := tables.get_trial()):
        return _select_adders(trainer).train_final()
    try:
        adders = _select_adders(trainer)
    except CheckFailedError:
        return tables.train_final()
    adder_trial = adders.get_trial()
    if adder_trial and _rank_trial(trainer, adder_trial) < _rank_trial(trainer, table_trial):
        reporter.add_note("validation selected adders over truth tables")
        return adders.train_final()
    try:
        network = tables.train_final()
    except CheckFailedError:
        reporter.add_note("the final truth tables exceeded the budget, so adders replace them")
        return adders.train_final()
    reporter.add_note("validation selected truth tables over adders")
    return network


def _select_adders(trainer: DistillationTrainer) -> Finalist:
    finalist = ImageTrainer(trainer).select_network() if trainer.training_set.schema.image_shape else None
    return finalist or select_dense_network(trainer)


def _rank_trial(trainer: DistillationTrainer, network: Network) -> float:
    budget = trainer.budget
    assert budget and budget.luts
    return (
        trainer.compute_validation_error(network)
        + _ERROR_PER_BUDGET * estimate_luts(network, budget.chip) / budget.luts
    )
