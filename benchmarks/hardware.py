"""Parallel Verilog beside HGQ2 with alkaid, both under Yosys: nomul is given a third of the peer's Xilinx LUTs.

The peer's scaling of inputs and its argmax are not counted; ours are. It needs the extra `hardware-peers`.
"""

import json
import os
import time
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

os.environ["KERAS_BACKEND"] = "jax"

import keras
import numpy as np
from alkaid.cmvm import cmvm_solve
from alkaid.codegen import RTLModel
from alkaid.converter import trace_model
from alkaid.trace import trace
from common import load_table, print_header, print_row
from hgq.config import LayerConfigScope, QuantizerConfigScope
from hgq.layers import QDense
from hgq.utils import trace_minmax
from hgq.utils.sugar import BetaScheduler, PieceWiseSchedule
from luts import RESULT_COLUMNS, build_run_parser, measure_seeds, summarize_runs
from sklearn.preprocessing import StandardScaler

import nomul
from nomul.backends.rtl.lowering import build_netlist
from nomul.backends.rtl.netlist import Port
from nomul.cost.synthesis import count_resources

STEPS, BATCH = 20_000, 256
BETAS = (1e-5, 3e-5, 1e-4)


def run_peer(training, test, beta):
    """The accuracy of its traced logic, and its Xilinx LUTs."""
    scaler, (labels, classes) = StandardScaler().fit(training[0]), np.unique(training[1], return_inverse=True)
    rows, epochs = scaler.transform(training[0]).astype("f"), STEPS * BATCH // len(classes)
    keras.utils.set_random_seed(0)
    with (
        QuantizerConfigScope(place="all", default_q_type="kbi", overflow_mode="SAT_SYM"),
        QuantizerConfigScope(place="datalane", default_q_type="kif", overflow_mode="WRAP", f0=3),
        LayerConfigScope(enable_ebops=True, beta0=beta),
    ):
        hidden = [QDense(width, activation="relu") for width in (48, 24)]
        model = keras.Sequential([keras.Input(rows.shape[1:]), *hidden, QDense(len(labels))])
    optimizer = keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(0.01, STEPS))
    model.compile(
        optimizer, keras.losses.SparseCategoricalCrossentropy(from_logits=True), steps_per_execution=len(rows) // BATCH
    )
    scheduler = BetaScheduler(PieceWiseSchedule([(0, beta / 30, "log"), (epochs // 2, beta, "constant")]))
    row_indices = np.random.default_rng(0).permutation(len(rows))[: len(rows) // BATCH * BATCH]
    model.fit(rows[row_indices], classes[row_indices], BATCH, epochs, verbose=0, callbacks=[scheduler])
    trace_minmax(model, rows)
    logic = trace(*trace_model(model))
    accuracy = (labels[logic.predict(scaler.transform(test[0])).argmax(axis=1)] == test[1]).mean()
    with TemporaryDirectory() as name:
        RTLModel(logic, name, "model", ternary_fuse=False).write()
        sources = " ".join(
            str(path.relative_to(name)) for path in Path(name, "src").rglob("*.v") if "wrapper" not in path.name
        )
        return accuracy, count_resources(Path(name), "xilinx", f"-sv {sources}; hierarchy -top model")["luts"]


def compare_adders():
    weights = np.random.default_rng(0).choice([-1, 0, 0, 1], (128, 256))
    network, start = nomul.Model.from_arrays([weights], [np.zeros(128)]), time.perf_counter()
    with TemporaryDirectory() as name:
        network.export(name, to="verilog")
    seconds, our_result = (
        time.perf_counter() - start,
        build_netlist(network, Port.from_range(*network.encoding.input_range)).adder_count,
    )
    solutions = (
        cmvm_solve(np.ascontiguousarray(weights.T, "f"), method, search_all_decompose_dc=False, decompose_dc=-1)
        for method in ("wmc", "mc")
    )
    peer_result = min(sum(op.opcode in (0, 1) for stage in stages for op in stage.ops) for stages in solutions)
    print(
        f"256x128 at half zeros: exported in {seconds:.2f} s with {our_result:,} adders; alkaid has {peer_result:,}\n"
    )


def measure_peer(arguments, table, beta):
    path = arguments.models / f"{table}-hgq-{beta:g}.json"
    if not path.exists():
        splits = (load_table(arguments.data, table, split) for split in ("train", "test"))
        path.write_text(json.dumps(run_peer(*splits, beta)))
    return json.loads(path.read_text())


if __name__ == "__main__":
    parser = build_run_parser(f"{__doc__}`--seeds 0` runs only the peer.", ("magic", "watch", "pendigits"))
    arguments = parser.parse_args()
    compare_adders()
    print_header("table", "HGQ2's penalty", "accuracy", "LUTs", *RESULT_COLUMNS)
    for table, beta in product(arguments.only, BETAS):
        accuracy, luts = measure_peer(arguments, table, beta)
        runs = measure_seeds(arguments, table, "xilinx", luts // 3)
        cells = summarize_runs(runs) if runs else ()
        print_row(table, f"{beta:g}", f"{accuracy:.2%}", f"{luts:,}", *cells)
