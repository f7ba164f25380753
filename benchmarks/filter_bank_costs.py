"""The cost on RV32EC and in LUTs of the filter bank that training designs for one channel at 8 kHz."""

import numpy as np
from common import print_header, print_row
from msgspec.structs import replace

from nomul import Model, ir
from nomul.cost.luts import estimate_max_luts
from nomul.cost.synthesis import measure_luts
from nomul.targets import FPGA_TARGETS
from nomul.training.signal.bands.design import choose_frame_length, design_filter_bank
from nomul.training.signal.bands.trainer import BAND_COUNT
from nomul.verification.verify import verify_c

RATE, CLASS_COUNT = 8000, 12
C_KEYS = "flash", "ram", "instructions_per_second", "worst_push_instructions", "detector_flash", "detector_ram"


def build_network(bank, window, weights, classes=None):
    """Return a network that applies `weights` to the mean of each band over the `window`."""
    limits, frame_count, band_count = (-(2**15), 2**15 - 1), window // bank.frame_length, len(bank.bands)
    encoding = Model.from_arrays([[[1]]], [[0]], input_range=limits).encoding
    encoding = replace(encoding, declared_range=limits, signal=ir.SignalFormat(window, window, RATE))
    requantize = ir.Requantize.from_activation([frame_count.bit_length() - 1] * band_count, ir.Clamp(0, 255))
    backbone = ir.Backbone((), ir.Pool1d(frame_count, [0] * band_count, requantize), bank)
    dense = Model.from_arrays([weights], [np.zeros(len(weights))], classes=classes)
    return replace(dense, encoding=encoding, backbone=backbone)


def measure_c(bank):
    rng = np.random.default_rng(0)
    network = build_network(bank, RATE, rng.integers(-1, 2, (CLASS_COUNT, len(bank.bands))), range(CLASS_COUNT))
    network = replace(network, detector=ir.Detector(10, 1, 3, (0, 1)))
    result = verify_c(network, [rng.integers(-3000, 3000, (RATE, 1))], "rv32ec", "gcc")
    assert not result.failures
    print_header("bank, pool and dense layer on RV32EC", "value")
    for key in C_KEYS:
        print_row(key, f"{result.metrics[key]:,.0f}")


def measure_hdl(bank):
    network = build_network(bank, bank.frame_length, np.eye(len(bank.bands)))
    print_header("bank alone", "synthesized", "estimated, with the margin")
    for chip in FPGA_TARGETS:
        print_row(chip, f"{measure_luts(network, chip):,}", f"{estimate_max_luts(network, chip):,}")


if __name__ == "__main__":
    signal = ir.SignalFormat(RATE, RATE, RATE)
    bank = design_filter_bank(signal, choose_frame_length(signal), BAND_COUNT)
    measure_c(bank)
    print()
    measure_hdl(bank)
