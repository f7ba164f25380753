"""scikit-learn's digits on RV32EC, beside emlearn's float MLP and forest. Each row is the mean of three splits."""

import emlearn_peer
import numpy as np
from common import print_header, print_row
from sklearn.datasets import load_digits
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

import nomul
from nomul.verification.verify import verify_c


def evaluate_split(seed):
    rows, labels = load_digits(return_X_y=True)
    train, test, y_train, y_true = train_test_split(rows, labels, test_size=0.25, stratify=labels, random_state=seed)
    network = nomul.Classifier(random_state=seed).fit(train, y_train).network_
    result = verify_c(network, network.encode(test), "rv32ec", "gcc")
    assert not result.failures
    results = [(network.predict(test), result.metrics["flash"], result.metrics["mean_instructions"])]
    mlp = MLPClassifier(hidden_layer_sizes=(32,), max_iter=2000, random_state=seed).fit(train / 16, y_train)
    results.append(emlearn_peer.measure(mlp, (test / 16).astype(np.float32), "loadable"))
    # emlearn cuts a forest's thresholds to integers, which costs nothing once the inputs are scaled up.
    forest = RandomForestClassifier(14, random_state=seed).fit(100 * train, y_train)
    results.append(emlearn_peer.measure(forest, (100 * test).astype(np.int16), "inline"))
    return [((predictions == y_true).mean(), flash, instructions) for predictions, flash, instructions in results]


if __name__ == "__main__":
    means = np.mean([evaluate_split(seed) for seed in range(3)], axis=0)
    print_header("model", "accuracy", "flash, B", "instructions")
    for name, row in zip(("nomul", "emlearn MLP 64-32-10", "emlearn forest of 14"), means, strict=True):
        costs = (
            f"{cost:,.0f} ({cost / our_result:.3g}x)" for cost, our_result in zip(row[1:], means[0][1:], strict=True)
        )
        print_row(name, f"{row[0]:.2%}", *costs)
