"""Microseconds for one training step of 128 rows on one core, compared with Brevitas and scikit-learn."""

import warnings
from itertools import pairwise

import numpy as np
from common import measure_min_seconds, print_header, print_row, use_one_core
from threadpoolctl import threadpool_limits

STEP_COUNT, BATCH_SIZE = 400, 128


def time_nomul_step(inputs, labels, hidden_widths):
    """Time all of one candidate's training, including batch sampling and conversion to an integer network."""
    from nomul.data.calibration.features import FeatureConfig
    from nomul.data.table import convert_to_table
    from nomul.ir import ClassificationHead
    from nomul.training import ProgressReporter, TrainingSet
    from nomul.training.gradient.dataset import TensorDataset
    from nomul.training.gradient.student import Candidate, train_students

    head = ClassificationHead("label", tuple(range(10)))
    training_set = TrainingSet.from_table(convert_to_table(inputs), head, labels)
    dataset = TensorDataset.from_training_set(training_set, training_set.fit_encoding(FeatureConfig()))
    candidates = [Candidate(hidden_widths, 1e-5, 10 * STEP_COUNT)]
    return (
        measure_min_seconds(lambda: train_students(candidates, dataset, head, [0], ProgressReporter()), 3)
        / 10
        / STEP_COUNT
    )


def time_brevitas_step(inputs, labels, hidden_widths):
    import brevitas.nn
    import torch
    from brevitas.quant import SignedTernaryWeightPerTensorConst

    torch.set_num_threads(1)
    layers = []
    for in_features, out_features in pairwise((inputs.shape[1], *hidden_widths, 10)):
        layers += [brevitas.nn.QuantLinear(in_features, out_features, weight_quant=SignedTernaryWeightPerTensorConst)]
        layers += [brevitas.nn.QuantReLU(bit_width=8)]
    model = torch.nn.Sequential(*layers[:-1])
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    batches = list(zip(torch.tensor(inputs).split(BATCH_SIZE), torch.tensor(labels).split(BATCH_SIZE), strict=True))

    def run_epoch():
        for batch_inputs, batch_labels in batches:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(batch_inputs), batch_labels).backward()
            optimizer.step()

    return measure_min_seconds(run_epoch, 3) / STEP_COUNT


def time_scikit_learn_step(inputs, labels, hidden_widths):
    from sklearn.neural_network import MLPClassifier

    model = MLPClassifier(hidden_layer_sizes=hidden_widths, batch_size=BATCH_SIZE, max_iter=3)
    return measure_min_seconds(lambda: model.fit(inputs, labels), 3) / (3 * STEP_COUNT)


if __name__ == "__main__":
    use_one_core()
    warnings.simplefilter("ignore")
    threadpool_limits(1)
    rng, row_count = np.random.default_rng(0), STEP_COUNT * BATCH_SIZE
    print_header("shape", "nomul", "Brevitas", "scikit-learn")
    for input_count, widths in ((16, (64, 32)), (256, (128, 64))):
        arguments = rng.random((row_count, input_count), np.float32), rng.integers(0, 10, row_count), widths
        timers = time_nomul_step, time_brevitas_step, time_scikit_learn_step
        nomul_time, *baseline_times = (1e6 * timer(*arguments) for timer in timers)
        shape = "-".join(map(str, (input_count, *widths, 10)))
        print_row(shape, f"{nomul_time:.0f}", *(f"{time:.0f} ({time / nomul_time:.1f}x)" for time in baseline_times))
