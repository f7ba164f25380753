"""Discrete-weight learning, from A. H. Khan's "Multiplier-Free Feedforward Networks"."""

from nomul.training.discrete.config import DiscreteConfig
from nomul.training.discrete.grow import train_discrete
from nomul.training.discrete.restarts import RestartResults, SampleSet, run_restarts

__all__ = ["DiscreteConfig", "RestartResults", "SampleSet", "run_restarts", "train_discrete"]
