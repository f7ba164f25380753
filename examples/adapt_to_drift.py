"""A sensor drifts after the model has shipped, and the model follows it with no multiplier.

`Learner` does here, bit for bit, what digits_learn does in the exported C.
"""

import numpy as np
from sklearn.datasets import load_digits

import nomul

images, digits = load_digits(return_X_y=True)
model = nomul.Classifier(hidden=64, effort=0.3).fit(images[:900], digits[:900]).network_
model.export("firmware", name="digits", trainable=True)

# In the field, the scanner is offset by one pixel.
shifted = np.roll(images.reshape(-1, 8, 8), 1, axis=2).reshape(-1, 64)
learner = nomul.Learner(model).learn(shifted[900:1400], digits[900:1400])

before, after = ((candidate.predict(shifted[1400:]) == digits[1400:]).mean() for candidate in (model, learner.model))
print(f"{before:.0%} correct as shipped, and {after:.0%} after 500 updates stored in {len(learner.state)} bytes")
assert after > before
