"""Whether budgets hold with every compiler, and the error of gcc's predicted flash. Only sizes matter here."""

from common import TABLES, load_table, parse_data_arguments, print_header, print_row

import nomul
from nomul.backends.c.footprint import estimate_footprint
from nomul.backends.c.selection import select_program
from nomul.errors import CheckFailedError
from nomul.targets import MCU_TARGETS
from nomul.verification.verify import verify_c

BUDGETS = ((512, 96), (1024, 128), (4096, 256), (16_384, 1024))


def format_range(errors):
    return f"{min(errors):+.1%} to {max(errors):+.1%} in {len(errors)}" if errors else "none"


if __name__ == "__main__":
    arguments = parse_data_arguments(__doc__)
    print_header("chip", "models", "refused", "over budget or inexact", "flash error: loops", "straight-line")
    for chip, target in MCU_TARGETS.items():
        loop_errors, straight_errors, infeasible_count, failure_count = [], [], 0, 0
        for name in arguments.only:
            rows, targets = load_table(arguments.data, name, "train")
            for flash, ram in BUDGETS:
                estimator = nomul.Classifier if TABLES[name] == "classify" else nomul.Regressor
                try:
                    model = estimator(budget=nomul.Budget(chip, flash, ram), effort=0.04).fit(rows, targets).network_
                except CheckFailedError:
                    infeasible_count += 1
                    continue
                inputs = model.encode(rows[:20])
                results = [
                    verify_c(model, inputs, chip, family, level) for family in target.compilers for level in "2s"
                ]
                failure_count += any(result.failures for result in results)
                program = select_program(model)
                error = estimate_footprint(program, chip).flash / results[0].metrics["flash"] - 1
                (straight_errors if "straight" in program.kernels else loop_errors).append(error)
        errors = loop_errors, straight_errors
        print_row(chip, sum(map(len, errors)), infeasible_count, failure_count, *map(format_range, errors))
