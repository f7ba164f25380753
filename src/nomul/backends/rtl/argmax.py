"""The class of the maximum score: a tree in which adjacent candidates are compared, and the lower index wins a tie."""

from collections.abc import Callable
from itertools import batched, count

from nomul.backends.rtl.lut_logic import build_greater
from nomul.backends.rtl.netlist import Value, Wire, build_twos_complement


def build_argmax(scores: list[Wire], classes: list[Wire]) -> Wire:
    """Return the one of the constants `classes` whose score, in two's complement, is the first maximum."""
    return _build_tree(scores, classes, lambda name, *operands: Wire(name, "greater", operands, 1), False)


def build_lut_argmax(scores: list[Value], classes: list[Wire]) -> Wire:
    """Like `build_argmax`, in about two thirds of the 6-input LUTs, and in two stages for each level of the tree."""
    minimum, maximum = min(score.bounds[0] for score in scores), max(score.bounds[1] for score in scores)
    wires, width = [], max(1, (maximum - minimum).bit_length())
    for index, score in enumerate(score.add_constant(-minimum) for score in scores):
        unchanged = score.wire if score == Value(score.wire) else None
        wires.append(unchanged or build_twos_complement(f"argmax_input{index}", score, width))
    return _build_tree(wires, classes, build_greater, True)


def _build_tree(
    scores: list[Wire], classes: list[Wire], build_comparison: Callable[[str, Wire, Wire], Wire], starts_stage: bool
) -> Wire:
    node_indices = count()

    def select_maximum(pair: tuple[tuple[Wire, Wire], ...]) -> tuple[Wire, Wire]:
        (left_score, left_index), (right_score, right_index) = pair
        is_greater = build_comparison(name := f"argmax{next(node_indices)}", right_score, left_score)

        def build_select(suffix: str, right: Wire, left: Wire) -> Wire:
            operands, high = (is_greater, right, left), max(right.high, left.high)
            return Wire(f"{name}_{suffix}", "select", operands, high, starts_stage=starts_stage)

        return build_select("score", right_score, left_score), build_select("class", right_index, left_index)

    candidates = list(zip(scores, classes, strict=True))
    while len(candidates) > 1:
        candidates = [select_maximum(pair) if pair[1:] else pair[0] for pair in batched(candidates, 2, strict=False)]
    return candidates[0][1]
