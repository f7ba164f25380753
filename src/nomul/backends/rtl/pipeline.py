"""The parallel design: a netlist scheduled into pipeline stages, of equal logic depth or for a clock target."""

from dataclasses import replace
from typing import NamedTuple

from nomul.backends.rtl.lowering import build_netlist, count_fields
from nomul.backends.rtl.netlist import DEFAULT_STAGE_DEPTH, Port, Wire
from nomul.backends.rtl.timing import ClockTarget, schedule_netlist
from nomul.ir import Network


def describe_streaming_network(network: Network) -> str:
    """Return the kind of `network`, for an error message, if its parallel design has state; otherwise it is empty."""
    return (
        "a signal network" if network.signal else "a network with image convolutions" * bool(network.image_convolutions)
    )


class Stage(NamedTuple):
    """The stage's `wires`, the `registers` that capture them, and `delay_registers` that copy earlier registers.

    The state of a wire is updated when a valid sample leaves its stage. A register's operands are its input and,
    if it does not load at every sample, the flag that enables it.
    """

    wires: list[Wire]
    registers: list[Wire]
    delay_registers: list[Wire]


class Pipeline:
    """A scheduled netlist. Each operand is a constant, a wire of the same stage, or a register of the previous one.

    Attributes:
        wires: The wires of all stages, in topological order.
        outputs: The registers, or constants, that hold the netlist's outputs after the last stage.
        period: The clock cycles from one sample to the next. An image takes one for each pixel.
        schedule: Set if the stages are for a clock target.
    """

    def __init__(
        self, network: Network, port: Port, stages: int | None = None, clock: ClockTarget | None = None
    ) -> None:
        netlist, self.period = build_netlist(network, port), len(network.encoding.inputs) // count_fields(network)
        self._depth = max(1, *(wire.depth for wire in netlist.outputs))
        if any(wire.starts_stage for wire in netlist.wires):
            self._depth += -self._depth % DEFAULT_STAGE_DEPTH
        self.schedule = schedule_netlist(netlist, clock) if clock else None
        stages = self.schedule.stage_count if self.schedule else stages
        self.latency, self.adder_count = stages or -(-self._depth // DEFAULT_STAGE_DEPTH), netlist.adder_count
        self.stages = [Stage([], [], []) for _ in range(self.latency)]
        self._delay_chains: dict[Wire, list[Wire]] = {}
        self._stage_indices: dict[Wire, int] = {}
        self.wires = [self._schedule_wire(wire) for wire in netlist.wires if wire.operation != "constant"]
        self.outputs = [self._delay_wire(wire, self.latency) for wire in netlist.outputs]

    def _choose_stage_index(self, wire: Wire) -> int:
        if self.schedule:
            return self.schedule.stage_indices[wire]
        # A delay line belongs to the stage of the logic that reads it, so that only its input needs a register.
        level = min(wire.depth, self._depth - 1) if wire.operation == "delay" else max(0, wire.depth - 1)
        operand_indices = (self._stage_indices.get(operand, 0) for operand in wire.operands)
        return max([level * self.latency // self._depth, *operand_indices])

    def _schedule_wire(self, wire: Wire) -> Wire:
        index = self._stage_indices[wire] = self._choose_stage_index(wire)
        scheduled = replace(wire, operands=tuple(self._delay_wire(operand, index) for operand in wire.operands))
        self.stages[index].wires.append(scheduled)
        self._delay_chains[wire] = [scheduled]
        return scheduled

    def _delay_wire(self, wire: Wire, stage_index: int) -> Wire:
        """Return the signal that holds the value of `wire` in stage `stage_index`, and add any missing registers."""
        if wire.operation == "constant":
            return wire
        source_index, chain = self._stage_indices[wire], self._delay_chains[wire]
        for index in range(source_index + len(chain) - 1, stage_index):
            enable = [self._delay_wire(wire.strobe, index)] if wire.strobe else []
            chain.append(Wire(f"{wire.name}_r{index + 1}", "register", (chain[-1], *enable), wire.high))
            stage = self.stages[index]
            (stage.registers if index == source_index else stage.delay_registers).append(chain[-1])
        return chain[stage_index - source_index]
