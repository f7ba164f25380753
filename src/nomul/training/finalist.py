"""What a family of networks enters into the selection between families."""

from collections.abc import Callable
from typing import NamedTuple

from nomul.ir import Network


class Finalist(NamedTuple):
    """The best candidate of a family.

    Attributes:
        get_trial: Returns a network of the candidate that did not train on the validation rows, if one fits.
        train_final: Returns the calibrated network that the user gets.
    """

    get_trial: Callable[[], Network | None]
    train_final: Callable[[], Network]
