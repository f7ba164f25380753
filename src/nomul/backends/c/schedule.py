"""When each stage of a stream runs, and how many inputs its buffer must hold. It depends on no weight."""

from functools import lru_cache
from typing import NamedTuple


class StageShape(NamedTuple):
    """Output `p` of a stage reads the `span` inputs from `p * stride`. `span` is at least `stride`.

    Attributes:
        initial_length: The inputs that no tap reads, and that a new stream's buffer already counts. They extend the
            span of a kernel that is shorter than its stride.
    """

    span: int
    stride: int
    initial_length: int = 0


class StageSchedule(NamedTuple):
    """A stage computes up to `block_size` outputs at once: when it has `threshold` inputs, or when a window ends.

    Attributes:
        capacity: The length of each channel's buffer.
        blocks: The output count of each block, for the first window and then for a step that overlaps it.
    """

    block_size: int
    threshold: int
    capacity: int
    blocks: tuple[tuple[int, ...], ...]


@lru_cache(maxsize=4096)
def compute_schedules(
    shapes: tuple[StageShape, ...], block_sizes: tuple[int, ...], sample_counts: tuple[int, ...], is_eager: bool
) -> tuple[StageSchedule, ...]:
    """Return the schedule of each stage, for windows that end after each of `sample_counts` further samples.

    With `is_eager`, a stage computes a partial block as soon as its next inputs would not fit the smallest buffer.
    Otherwise it waits for a whole block, which takes fewer instructions and more RAM.
    """
    if not shapes:
        return ()
    earlier = compute_schedules(shapes[:-1], block_sizes[:-1], sample_counts, is_eager)
    (span, stride, length), block_size = shapes[-1], block_sizes[-1]
    write_size = earlier[-1].block_size if earlier else 1
    capacity = threshold = span + (block_size - 1) * stride
    if is_eager and earlier:
        threshold = max(span, min(threshold, threshold + stride - write_size))
    blocks = []
    for input_counts in earlier[-1].blocks if earlier else [(1,) * count for count in sample_counts]:
        output_counts = []
        for index, input_count in enumerate(input_counts, 1):
            # A partial block also writes `write_size` values.
            capacity, length = max(capacity, length + write_size), length + input_count
            while length >= (span if index == len(input_counts) else threshold):
                output_counts.append(min(block_size, (length - span) // stride + 1))
                length -= output_counts[-1] * stride
        blocks.append(tuple(output_counts))
    return (*earlier, StageSchedule(block_size, threshold, capacity, tuple(blocks)))
