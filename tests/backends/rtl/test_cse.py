import numpy as np

from nomul.backends.rtl.cse import eliminate_common_subexpressions


def test_elimination_preserves_sums_with_fewer_adders():
    rng = np.random.default_rng(0)
    signs, values = rng.choice([-1, 0, 0, 1], (70, 30)), list(rng.integers(0, 2**40, 30))
    subexpressions, remaining_signs = eliminate_common_subexpressions(signs, np.arange(30) > 2)
    for first, second, sign in subexpressions:
        values.append(values[first] + sign * values[second])
    assert np.array_equal(remaining_signs @ values, signs @ values[:30])
    assert len(subexpressions) + np.count_nonzero(remaining_signs) < 0.7 * np.count_nonzero(signs)
