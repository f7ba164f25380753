"""The steps of an HDL export that may run a tool, and so precede the back end: the clock target and the budget."""

import logging
from typing import Any

from nomul.cost.export_budget import describe_lut_overrun
from nomul.errors import CheckFailedError
from nomul.ir import Network
from nomul.verification.clock import choose_pipeline

_logger = logging.getLogger(__name__)


def resolve_hdl_options(
    network: Network, mhz: float | None = None, ignore_budget: bool = False, **options: Any
) -> dict[str, Any]:
    """Return the back end's options.

    Raises:
        CheckFailedError: No pipeline reaches `mhz`, or the options break the budget and `ignore_budget` is not set.
    """
    if mhz is not None:
        timing = choose_pipeline(network, mhz, options, ignore_budget)
        if timing.failures:
            raise CheckFailedError(timing.failures[0])
        if timing.note:
            _logger.warning("%s", timing.note)
        options = timing.options
    if not ignore_budget and (overrun := describe_lut_overrun(network, options)):
        if overrun.is_expected:
            advice = "the default --stages, a lower --mhz and narrower --input-bits need less"
            raise CheckFailedError(f"{overrun.message}; {advice}, or export with --ignore-budget")
        _logger.warning("%s", overrun.message)
    return options
