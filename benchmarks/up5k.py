"""Designs placed and routed on an iCE40 UP5K: truth tables for pendigits, and a folded dense network for MNIST.

`verify` must find every test row exact.
"""

from common import build_training_parser, print_header, print_row, run_nomul, train_once
from luts import list_data_arguments

TRUTH_TABLE_FLAGS = "--chip ice40 --luts 1600 --model-type lut"
DENSE_FLAGS = "--resize 16x16 --model-type dense --hidden 128,96"
DESIGNS = {
    "pendigits": (TRUTH_TABLE_FLAGS, ["--arch parallel", "--mhz 48 --ignore-budget"]),
    "mnist": (DENSE_FLAGS, ["--arch folded"]),
}
"""The flags of `train`, and those of each `verify`."""
METRICS = "ice40_luts", "ice40_logic_cells", "ice40_block_rams", "multiplies", "megahertz", "samples_a_second"

if __name__ == "__main__":
    parser = build_training_parser(__doc__, DESIGNS)
    parser.set_defaults(seeds=1)
    arguments = parser.parse_args()
    print_header("data", "seed", "flags", "accuracy", "layers", *METRICS)
    for name in arguments.only:
        training_flags, design_flags = DESIGNS[name]
        data_arguments, test_path = list_data_arguments(arguments.data, name)
        for seed in range(arguments.seeds):
            model = arguments.models / f"{name}-up5k-{seed}.nomul"
            training = train_once(model, *data_arguments, *training_flags.split(), "--seed", seed)
            for flags in design_flags:
                result = run_nomul(
                    "verify", model, test_path, "--on", "verilog", "--synth", "--chip", "ice40", *flags.split()
                )
                cells = (f"{result[key]:,.{key == 'megahertz':d}f}" for key in METRICS)
                print_row(name, seed, flags, f"{training['score']:.2%}", training["layers"], *cells)
