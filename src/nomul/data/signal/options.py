"""The options that divide data into windows."""

from dataclasses import dataclass, replace
from typing import Self

from nomul.errors import require
from nomul.ir import Network, SignalFormat


@dataclass(frozen=True)
class SignalOptions:
    """Construction validates the options.

    Attributes:
        window: The number of samples in a window. With None, each recording is one window.
        step: The number of samples between the starts of two windows. The default is the window.
        rate: The sampling rate in hertz. It overrides the rate that the data implies.
        recording: The column whose value identifies a sample's recording.
        is_signal: Whether `--signal` is set.
    """

    window: int | None = None
    step: int | None = None
    rate: float | None = None
    recording: str | None = None
    is_signal: bool = False

    def __post_init__(self) -> None:
        require(self.window is None or not self.is_signal, "set --window or --signal, not both")
        self.build_format(1, None)

    def with_defaults(self, like: Network | None) -> Self:
        """Return these options, with the window and step of a previous signal model `like` unless `window` is set."""
        if self.window or not (like and like.signal):
            return self
        return replace(self, window=like.signal.window, step=self.step or like.signal.step, is_signal=False)

    def build_format(self, default_window: int, default_rate: float | None) -> SignalFormat:
        window = default_window if self.window is None else self.window
        rate = default_rate if self.rate is None else float(self.rate)
        return SignalFormat(window, window if self.step is None else self.step, rate)
