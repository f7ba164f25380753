"""Khan's claims about hardware cost, measured with Yosys on networks of equal accuracy and on single synapses."""

from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from matplotlib.axes import Axes

from nomul.api.model import Model
from nomul.cost.luts import estimate_luts
from nomul.cost.synthesis import count_resources, run_yosys, sum_matching_cells
from nomul.evaluation.metrics import compute_metric, predict_targets
from nomul.ir import WeightDtype
from nomul.studies.datasets import load_standard_split
from nomul.studies.results import Row, StudyConfig, StudyResult, build_dot_plot
from nomul.targets import DEFAULT_FPGA, FPGA_TARGETS
from nomul.training import ProgressReporter, TrainingConfig
from nomul.training.gradient.distillation import DistillationTrainer
from nomul.training.gradient.student import Candidate
from nomul.util.tools import require_executable

_NETWORK_TYPES: dict[str, WeightDtype] = {"MFN": "ternary", "DWN": "small", "8-bit weights": "int8"}
_TARGET_ACCURACY = 0.985
_HIDDEN_WIDTHS, _PENALTIES, _STEP_COUNT = (16, 32), (1e-5, 5e-5, 1.5e-4, 4e-4), 12_000
_LUT_COLUMN = f"{FPGA_TARGETS[DEFAULT_FPGA].display_name} LUTs"
_SYNAPSES = {
    "multiplier": "(input signed [N-1:0] x, w, output signed [2*N-1:0] y); assign y = x * w;",
    "sign change, two's complement": "(input [N-1:0] x, input minus, output [N-1:0] y); assign y = minus ? -x : x;",
    "sign change, sign and size": "(input [N:1] x, input minus, output [N:1] y); assign y = {x[N] ^ minus, x[N-1:1]};",
}
_WORD_WIDTHS = (4, 8, 16, 32)
_NOTES = [
    f"Each network type is trained by the default method at {len(_HIDDEN_WIDTHS) * len(_PENALTIES)} sizes, with "
    f"activations of about 4 bits. The smallest network with a validation accuracy of {_TARGET_ACCURACY:.1%}, or else "
    "the most accurate, is unrolled with constant weights, which favors wide weights. Gates are two-input NANDs and "
    "inverters. The paper has no such results.",
    "Khan gives O(n^2) gates for a multiplier and O(1) for a sign change. The exponent is the fitted power of n. O(1) "
    "requires sign-magnitude numbers; in an unrolled network, a constant sign only selects an adder or a subtractor.",
]


def _count_gates(build_directory: Path) -> int:
    return sum_matching_cells(
        run_yosys(build_directory, "synth -flatten -auto-top; abc -g NAND; opt_clean"), r"\$_(NAND|NOT)_"
    )


def _measure_networks(config: StudyConfig, build_directory: Path) -> list[Row]:
    training_set, test_inputs, test_labels = load_standard_split("pendigits", config.data_directory)
    trainer = DistillationTrainer(training_set, TrainingConfig(), ProgressReporter(config.progress_callback))
    distillation_set, validation, rows = (
        trainer.build_datasets()[0],
        training_set.select_rows(trainer.split_indices[1]),
        [],
    )
    for name, dtype in _NETWORK_TYPES.items():
        grid = product(_HIDDEN_WIDTHS, _PENALTIES)
        candidates = [Candidate((width,), penalty, _STEP_COUNT, dtype, 4, 4) for width, penalty in grid]
        students = trainer.train_candidates(
            f"Training {name}", candidates * (config.repeat_count or 1), distillation_set
        )
        models = [Model.of(student.network) for student in students]
        scores = [compute_metric(validation.targets, predict_targets(m, validation.quantized_inputs)) for m in models]
        eligible_indices = [index for index, score in enumerate(scores) if score >= min(_TARGET_ACCURACY, max(scores))]
        best_index = min(eligible_indices, key=lambda index: estimate_luts(models[index], DEFAULT_FPGA))
        config.progress_callback(f"Synthesizing {name}", 0)
        models[best_index].export(build_directory, to="verilog", force=True)
        row = {
            "network": name,
            "validation, %": round(100 * scores[best_index], 1),
            "test, %": round(100 * compute_metric(test_labels, predict_targets(models[best_index], test_inputs)), 1),
            "non-zero weights": models[best_index].nonzero_weight_count,
            _LUT_COLUMN: count_resources(build_directory, DEFAULT_FPGA)["luts"],
            "gates": _count_gates(build_directory),
        }
        rows.append(row)
    return rows


def _measure_synapse(name: str, build_directory: Path) -> Row:
    gate_counts = {}
    for width in _WORD_WIDTHS:
        (build_directory / "model.v").write_text(f"module model #(parameter N = {width}) {_SYNAPSES[name]} endmodule\n")
        gate_counts[f"{width} bits"] = _count_gates(build_directory)
    exponent = np.polyfit(np.log(_WORD_WIDTHS), np.log(list(gate_counts.values())), 1)[0]
    return {"synapse": name, **gate_counts, "exponent": round(abs(float(exponent)), 2)}


def _draw_gate_counts(rows: list[Row], axes: Axes) -> None:
    for row in rows:
        axes.loglog(_WORD_WIDTHS, [row[f"{width} bits"] for width in _WORD_WIDTHS], "o-", label=row["synapse"])
    axes.set(title="One synapse", xlabel="word width, bits", ylabel="gates")
    axes.set_xticks(_WORD_WIDTHS, map(str, _WORD_WIDTHS))
    axes.set_xticks([], minor=True)


def run_study(config: StudyConfig) -> StudyResult:
    require_executable("yosys", "yosys")
    with TemporaryDirectory(prefix="nomul-") as build_directory:
        network_rows = _measure_networks(config, Path(build_directory))
        synapse_rows = [_measure_synapse(name, Path(build_directory)) for name in _SYNAPSES]
    tables = {"Pendigits, unrolled": network_rows, "Gates in one synapse": synapse_rows}
    lut_panel = build_dot_plot("Pendigits at equal accuracy", "LUTs", network_rows, [_LUT_COLUMN])
    return StudyResult(tables, _NOTES, [lut_panel, partial(_draw_gate_counts, synapse_rows)])
