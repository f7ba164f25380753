"""The layers that reduce a window of samples to the inputs of the dense layers."""

import math

from nomul.ir.arrays import IntArray, IrNode
from nomul.ir.convolution import Conv1d
from nomul.ir.filter_bank import FilterBank
from nomul.ir.pooling import Pool1d
from nomul.ir.types import LayerTypes, TensorType, infer_sequence_types


class Backbone(IrNode, frozen=True):
    """An optional `frontend`, any number of convolutions, and one pool. No layer pads, so each can run on a stream."""

    convolutions: tuple[Conv1d, ...]
    pool: Pool1d
    frontend: FilterBank | None = None

    @property
    def stride(self) -> int:
        """The number of samples between two inputs of the pool."""
        frame_length = self.frontend.frame_length if self.frontend else 1
        return frame_length * math.prod(convolution.stride for convolution in self.convolutions)

    def evaluate(self, features: IntArray) -> IntArray:
        """Return the pooled values, (rows, bins * channels), for `features` of shape (rows, window, features)."""
        features = self.frontend.evaluate(features) if self.frontend else features
        for convolution in self.convolutions:
            features = convolution.evaluate(features)
        pooled = self.pool.evaluate(features)
        return pooled.reshape(len(pooled), math.prod(pooled.shape[1:]))

    def infer_types(self, input_type: TensorType) -> tuple[LayerTypes, ...]:
        """Return the types of each convolution and then of the pool, for an input of shape (window, features)."""
        input_type = self.frontend.infer_output_type(input_type) if self.frontend else input_type
        types = infer_sequence_types(self.convolutions, input_type, "convolution {}")
        return types + infer_sequence_types([self.pool], types[-1].output if types else input_type, "the pool")
