import numpy as np
import pytest

from nomul import Model, NomulError, OneVariable
from nomul.verification.verify import verify_c

GRID = np.linspace(-2, 2, 1001)


@pytest.mark.parametrize(("function", "max_error"), [(np.sin, 1e-4), (np.square, 0.005)])
def test_fit_function_is_within_error_bound(function, max_error):
    fit = OneVariable.fit_function(function, -2, 2)
    predictions = np.tanh(np.outer(GRID, fit.signs) + fit.offsets) @ fit.heights + fit.constant
    assert np.abs(predictions - function(GRID)).max() <= max_error
    with pytest.raises(NomulError, match="alpha=1"):
        fit.to_network()


def test_fit_in_physical_units_exports_multiplier_free_c():
    ohms = np.linspace(1000, 30_000, 200)
    degrees = 1 / (1 / 298 + np.log(ohms / 10_000) / 3950) - 273
    model = Model.of(OneVariable.fit(ohms, degrees, units=16, alpha=1, restarts=6).to_network(bits=12))
    assert np.abs(model.predict(ohms[:, None]) - degrees).mean() < 0.5
    assert not verify_c(model, model.encode(ohms[:, None]), "cortex-m0").failures
