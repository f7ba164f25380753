"""The hyperparameters of discrete-weight learning."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from nomul.training.options import NonNegativeFloat, PositiveFloat, PositiveInt


class DiscreteConfig(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The field names are the `--set` names. The paper's symbols are in brackets. None selects a default."""

    procedure: Literal["practical", "basic"] = "practical"
    """The paper's Table II or Table I."""
    schedule: Literal["ramp", "error"] = "ramp"
    """The exponent of `pull` and `hole`: linear from -1 to 0.2 over the epochs, or the paper's `tolerance - error`."""
    rate: PositiveFloat | None = None
    """[eta] The learning rate."""
    rate_decay: NonNegativeFloat = 0.0
    """The learning rate is divided by `1 + rate_decay * epoch`."""
    momentum: Annotated[float, Meta(gt=-1, lt=1)] = 0.5
    """[mu] A negative value gives the sign that the paper prints."""
    boost: PositiveFloat = 3.0
    """[k_eta] With `schedule="error"`, scales the learning rate of an epoch that starts discrete above `tolerance`."""
    tolerance: PositiveFloat = 0.5
    """[epsilon] The maximum acceptable error."""
    pull: NonNegativeFloat = 0.001
    pull_growth: NonNegativeFloat = 16.0
    """[alpha_chi, beta_chi] The quantization strength and its growth rate. In Table I it is constant [chi]."""
    perturb: bool = True
    """Whether the quantization strength is multiplied by tan(RND)."""
    pull_cap: PositiveFloat = 1e9
    """The maximum perturbed quantization strength. At 1 a weight never overshoots the nearest integer."""
    hole: NonNegativeFloat = 0.1
    hole_growth: NonNegativeFloat = 6.0
    """[alpha_rho, beta_rho] The snap radius, within which a weight is rounded to an integer, and its growth rate."""
    quantiser: Literal["tanh", "sin"] = "tanh"
    slope: PositiveFloat = 3.0
    """Table I's Q function, and the slope of Q_tanh."""
    output_slope: PositiveFloat | None = None
    """Scales the last layer's pre-activations. The paper's is 1; regression needs a smaller one for resolution."""
    weight_decay: NonNegativeFloat = 0.001
    """Applies to continuous weights only."""
    start: PositiveFloat = 0.5
    """Initial weights are uniform from `-start` to `start`."""
    epochs: PositiveInt | None = None
    """[C_R]"""
    restarts: PositiveInt | None = None
    growth: Annotated[float, Meta(ge=1, le=16)] = 2.0
    """The ratio between successive hidden widths in the search, which always adds at least one neuron."""
    value_bits: Annotated[int, Meta(ge=4, le=15)] = 8
    offset_bits: Annotated[int, Meta(ge=2, le=32)] = 16
    table_size: Annotated[int, Meta(ge=4, le=32768)] = 256
    """The integer network's activation width, its bias width, and the maximum length of its tanh table."""

    @property
    def fixed_point_one(self) -> int:
        """The integer activation that represents 1.0."""
        return (1 << self.value_bits - 1) - 1
