"""Preservation of a previous regressor's score scale and offset, which deployed firmware applies."""

from nomul.errors import require
from nomul.ir import FloatArray, RegressionHead
from nomul.training.training_set import TrainingConfig, TrainingSet

_WORKAROUND = "train without --like, and export with --force"


def require_same_method(training_set: TrainingSet, config: TrainingConfig) -> None:
    """Raise `NomulError` if `training_set.like` is a regressor whose training method differs from `config`.

    The magnitude of the scores depends on the method, the model type, the weight type and the presence of a LUT budget.
    """
    if (previous := training_set.like) is None or not training_set.keeps_output_scale:
        return
    is_same = bool(previous.truth_tables) == (config.model_type == "lut")
    require(is_same, f"to preserve the score scale, use --model-type {previous.model_type} as before; or {_WORKAROUND}")
    if previous.truth_tables:
        return
    dtype, table = previous.layers[-1].weight_dtype, previous.layers[-1].requantize.table
    method = "integer" if previous.learning else "gradient" if table is None else "discrete"
    had_lut_budget, has_lut_budget = (bool(budget and budget.luts) for budget in (previous.budget, config.budget))
    options = f"--method {method} --weights {dtype}, {'with' if had_lut_budget else 'without'} --luts"
    is_same = (method, dtype, had_lut_budget) == (config.method, config.weight_dtype, has_lut_budget)
    require(is_same, f"to preserve the score scale, use the previous regressor's options: {options}; or {_WORKAROUND}")


def convert_to_scores(head: RegressionHead, targets: FloatArray, minimum: float, maximum: float) -> FloatArray:
    """Return `targets`, (rows, targets), as unrounded scores, or raise `NomulError` if they exceed the bounds."""
    scores = head.quantize(targets)
    is_in_range = minimum - 1 <= scores.min() and scores.max() <= maximum + 1
    require(is_in_range, f"the targets exceed the range of the previous regressor's scores; {_WORKAROUND}")
    return scores
