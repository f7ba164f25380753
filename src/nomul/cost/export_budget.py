"""Whether the options of an HDL export break the network's budget of LUTs. Training keeps it for the defaults."""

from collections.abc import Mapping
from typing import Any

from nomul.backends.c.selection import BudgetOverrun
from nomul.backends.rtl.design import plan_design, select_design_options
from nomul.cost.luts import estimate_luts, estimate_max_luts
from nomul.cost.synthesis import measure_luts
from nomul.ir import Network
from nomul.targets import FPGA_TARGETS


def describe_lut_overrun(network: Network, options: Mapping[str, Any]) -> BudgetOverrun | None:
    """Return None if the design fits, or if the budget is for another chip or architecture.

    Where the estimate leaves a doubt, the design is synthesized. An overrun is expected only if it is beyond doubt, and
    if the default design fits.
    """
    budget, design_options = network.budget, select_design_options(options)
    is_parallel = design_options.pop("arch", "parallel") == "parallel"
    if not (budget and budget.luts and is_parallel and design_options and options.get("chip") in (None, budget.chip)):
        return None
    chip, limit, pipeline = budget.chip, budget.luts, plan_design(network, **design_options)["datapath"]
    if (max_count := estimate_max_luts(network, chip, pipeline)) <= limit:
        return None
    if (count := measure_luts(network, chip, **design_options)) is not None:
        if count <= limit:
            return None
        is_expected = (network.source.synthesized_luts or measure_luts(network, chip) or 0) <= limit
        status = f"is exceeded: the design needs {count:,}"
    elif (count := estimate_luts(network, chip, pipeline)) > (default_count := estimate_luts(network, chip)):
        margin = max_count - count
        is_expected = default_count - margin <= limit < count - margin
        status = f"{'is' if is_expected else 'may be'} exceeded: the design needs about {count:,}"
    elif network.truth_tables and "stages" in design_options:
        is_expected, status = False, "may be exceeded: synthesis can merge levels of truth tables into more LUTs"
    else:
        return None
    subject = f"the budget of {limit:,} {FPGA_TARGETS[chip].budget_unit} on {chip}"
    return BudgetOverrun(f"{subject} {status} with these options", is_expected)
