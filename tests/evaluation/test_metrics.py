import numpy as np

import nomul
from nomul.evaluation.engines import get_engine
from nomul.evaluation.metrics import predict_targets


def test_predict_targets_takes_a_network_and_reuses_its_engine():
    network = nomul.Network.from_arrays([np.eye(2)], [[0, 0]], classes=["a", "b"])
    assert predict_targets(network, np.array([[5, 1], [1, 5]])).tolist() == [0, 1]
    model = nomul.Model.of(network)
    assert get_engine(network) is get_engine(network)
    assert get_engine(model) is model.engine
