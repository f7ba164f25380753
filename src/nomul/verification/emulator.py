"""Calls into a linked image on a RISC-V or Arm core that Unicorn emulates, with exact instruction counts."""

import ctypes
import mmap
import time
from collections.abc import Sequence
from functools import cache
from typing import Any

import numba
import numpy as np
import unicorn
from unicorn import arm_const, riscv_const
from unicorn.unicorn_py3.unicorn import uclib

from nomul.errors import CheckFailedError
from nomul.targets import MCU_TARGETS
from nomul.util.tools import ToolTimeoutError, get_timeout
from nomul.verification.disassembly import check_instruction_set, find_it_block_increments, find_riscv_accesses
from nomul.verification.image import FLASH_START, RAM_START, Image
from nomul.verification.timing import TAKEN_BRANCH_CYCLES, count_cortex_m0_cycles, is_conditional_branch

_RETURN_ADDRESS = 0x100
_RAM_SIZE = 1 << 26
_STACK_TOP = RAM_START + _RAM_SIZE
_IMAGE_BYTES_PER_SECOND = 2000
# Emulation returns to Python after this many instructions, to check the timeout and to handle Ctrl-C.
_SLICE_INSTRUCTIONS = 1 << 22
# The array that the hook shares with Python: these scalars, then the fields below for each halfword of flash.
_REGISTER_VALUE, _COUNT, _CYCLE_COUNT, _COUNT_LIMIT, _MISALIGNED_ADDRESS, _PENDING_FALL_THROUGH = range(6)
_SP_REGISTER, _ENTRY_ADDRESS, _ENTRY_SP, _MIN_SP, _INSTRUCTION_TABLE = range(6, 11)
# The increments of both counts, the address after a conditional branch, and the operands of a load or store.
_INCREMENT, _CYCLES, _FALL_THROUGH, _ALIGNMENT_MASK, _BASE_REGISTER, _OFFSET, _FIELD_COUNT = range(7)
_HOOK_STATE_ADDRESS, _PAGE_SIZE = 0x3000_0000, 4096
COUNTER_ADDRESS, CYCLE_COUNTER_ADDRESS = (_HOOK_STATE_ADDRESS + 8 * index for index in (_COUNT, _CYCLE_COUNT))
"""Where emulated code can read the low 32 bits of the current call's counts of instructions and of cycles."""
# Unicorn's architecture, mode and constants; the first argument register, SP, link register and PC; the Thumb bit.
_ARCHITECTURES = {
    "riscv": (unicorn.UC_ARCH_RISCV, unicorn.UC_MODE_RISCV32, riscv_const, "a0 sp ra pc", 0),
    # UC_MODE_MCLASS would allow instructions that the CPU model lacks.
    "arm": (unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB, arm_const, "r0 sp lr pc", 1),
}


@cache
def _compile_hooks() -> tuple[Any, Any]:
    """Compile the instruction hook and the block hook, as Python hooks would make emulation a hundred times slower.

    The first also checks alignment, which in a memory hook would make emulation three times slower.
    """
    types = numba.types
    stop_emulation = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(("uc_emu_stop", uclib))
    prototype = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int, ctypes.POINTER(ctypes.c_int64))
    read_register = prototype(("uc_reg_read", uclib))

    def check_instruction(engine: Any, address: int, size: int, state: Any) -> None:
        entry = _INSTRUCTION_TABLE + _FIELD_COUNT * (address >> 1)
        increment, alignment_mask = state[entry + _INCREMENT], state[entry + _ALIGNMENT_MASK]
        if increment > 0 and state[_COUNT] >= state[_COUNT_LIMIT]:
            stop_emulation(engine)
            return
        state[_COUNT] += increment
        is_branch_target = state[_PENDING_FALL_THROUGH] != 0 and state[_PENDING_FALL_THROUGH] != address
        state[_CYCLE_COUNT] += state[entry + _CYCLES] + TAKEN_BRANCH_CYCLES * is_branch_target
        state[_PENDING_FALL_THROUGH] = state[entry + _FALL_THROUGH]
        if alignment_mask:
            read_register(engine, state[entry + _BASE_REGISTER], state)
            data_address = state[_REGISTER_VALUE] + state[entry + _OFFSET]
            if data_address & alignment_mask:
                state[_MISALIGNED_ADDRESS] = data_address & 0xFFFF_FFFF
                stop_emulation(engine)

    def record_stack_pointer(engine: Any, address: int, size: int, state: Any) -> None:
        state[_REGISTER_VALUE] = 0
        read_register(engine, state[_SP_REGISTER], state)
        state[_MIN_SP] = min(state[_MIN_SP], state[_REGISTER_VALUE])
        if address == state[_ENTRY_ADDRESS]:
            state[_ENTRY_SP] = max(state[_ENTRY_SP], state[_REGISTER_VALUE])

    signature = types.void(types.voidptr, types.int64, types.uint32, types.CPointer(types.int64))
    return numba.cfunc(signature)(check_instruction), numba.cfunc(signature)(record_stack_pointer)


class Emulator:
    """The core `chip` with `image` in its flash. Raises `CheckFailedError` for an instruction that the core lacks.

    The instructions of the function `driver` are not counted.
    """

    def __init__(self, image: Image, chip: str, driver: str | None = None) -> None:
        target = MCU_TARGETS[chip]
        check_instruction_set(image.instructions, target)
        self._image, self._heap_end = image, RAM_START + len(image.static_data) + -len(image.static_data) % 8
        self._timeout = get_timeout(len(image.content) / _IMAGE_BYTES_PER_SECOND)
        arch, mode, constants, register_names, self._thumb_bit = _ARCHITECTURES[target.architecture]

        def get_register(name: str) -> Any:
            return getattr(constants, f"UC_{target.architecture}_REG_{name}".upper())

        self._first_argument, self._sp, self._link, self._pc = map(get_register, register_names.split())
        self._engine = unicorn.Uc(arch, mode)
        self._engine.ctl_set_cpu_model(getattr(constants, f"UC_CPU_{target.emulator_model}"))
        flash_size = (FLASH_START + len(image.content)) // _PAGE_SIZE * _PAGE_SIZE + _PAGE_SIZE
        self._engine.mem_map(0, flash_size, unicorn.UC_PROT_READ | unicorn.UC_PROT_EXEC)
        self._engine.mem_write(FLASH_START, image.content)
        self._engine.mem_map(RAM_START, _RAM_SIZE, unicorn.UC_PROT_READ | unicorn.UC_PROT_WRITE)
        self._engine.mem_write(RAM_START, image.static_data)
        state_length = _INSTRUCTION_TABLE + _FIELD_COUNT * flash_size // 2
        self._hook_state = np.frombuffer(mmap.mmap(-1, 8 * state_length), np.int64)
        self._engine.mem_map_ptr(_HOOK_STATE_ADDRESS, _PAGE_SIZE, unicorn.UC_PROT_READ, self._hook_state.ctypes.data)
        table = self._hook_state[_INSTRUCTION_TABLE:].reshape(-1, _FIELD_COUNT)
        table[:, _INCREMENT] = 1
        for address, increment in find_it_block_increments(image.instructions):
            table[address // 2, _INCREMENT] = increment
        for instruction in image.instructions if target.has_cycle_table else ():
            fields = table[instruction.address // 2]
            fields[_CYCLES] = count_cortex_m0_cycles(instruction)
            fields[_FALL_THROUGH] = (instruction.address + instruction.size) * is_conditional_branch(instruction)
        if driver:
            table[image.functions[driver].start // 2 : image.functions[driver].stop // 2] = 0
        # Unicorn's Arm models raise a CPU exception for a misaligned access if the real core does.
        if target.architecture == "riscv":
            for address, size, base_register, offset in find_riscv_accesses(image.instructions):
                table[address // 2, _ALIGNMENT_MASK:] = size - 1, get_register(base_register), offset
        self._instruction_hook: ctypes.c_size_t | None = None
        self.set_counting(True)

    @property
    def is_counting(self) -> bool:
        return self._instruction_hook is not None

    @property
    def cycle_count(self) -> int:
        """The clock cycles of the last `call`, if the chip has `has_cycle_table`, and otherwise 0."""
        return int(self._hook_state[_CYCLE_COUNT])

    def set_counting(self, is_counting: bool) -> None:
        """Enable or disable the instruction count, and with it RISC-V's check of alignment."""
        if is_counting and self._instruction_hook is None:
            self._instruction_hook = self._add_hook(unicorn.UC_HOOK_CODE, _compile_hooks()[0])
        elif not is_counting and self._instruction_hook is not None:
            self._remove_hook(self._instruction_hook)
            self._instruction_hook = None

    def _add_hook(self, hook_type: int, callback: Any) -> ctypes.c_size_t:
        handle, any_address = ctypes.c_size_t(), (ctypes.c_uint64(1), ctypes.c_uint64(0))
        hook = ctypes.c_void_p(callback.address), ctypes.c_void_p(self._hook_state.ctypes.data)
        uclib.uc_hook_add(self._engine._uch, ctypes.byref(handle), hook_type, *hook, *any_address)
        self._engine.ctl_flush_tb()
        return handle

    def _remove_hook(self, handle: ctypes.c_size_t) -> None:
        uclib.uc_hook_del(self._engine._uch, handle)
        self._engine.ctl_flush_tb()

    def allocate(self, size: int) -> int:
        """Reserve `size` bytes of RAM, and return their address."""
        address, self._heap_end = self._heap_end, self._heap_end + size + -size % 8
        return address

    def write(self, address: int, content: bytes) -> None:
        self._engine.mem_write(address, content)

    def read(self, address: int, size: int) -> bytes:
        return bytes(self._engine.mem_read(address, size))

    def call(self, function: str, arguments: Sequence[int], callee: str | None = None) -> tuple[int, int]:
        """Call `function` with up to four integer `arguments`, and return its result and its instruction count.

        If `function` is a driver, errors name its `callee` instead.
        """
        for register, value in enumerate(arguments, self._first_argument):
            self._engine.reg_write(register, value & 0xFFFF_FFFF)
        self._engine.reg_write(self._sp, _STACK_TOP)
        self._engine.reg_write(self._link, _RETURN_ADDRESS | self._thumb_bit)
        self._hook_state[:_SP_REGISTER] = 0
        address, deadline = self._image.functions[function].start, time.monotonic() + self._timeout
        while address != _RETURN_ADDRESS:
            if time.monotonic() > deadline:
                raise ToolTimeoutError(f"{callee or function} in the Unicorn emulator", self._timeout)
            address = self._run_slice(callee or function, address)
        return ctypes.c_int32(self._engine.reg_read(self._first_argument)).value, int(self._hook_state[_COUNT])

    def _run_slice(self, function: str, start_address: int) -> int:
        """Run until `function` returns or the slice ends, and return the address of the next instruction."""
        state = self._hook_state
        state[_COUNT_LIMIT] += _SLICE_INSTRUCTIONS
        try:
            microseconds = 0 if self.is_counting else int(1e6 * self._timeout)
            self._engine.emu_start(start_address | self._thumb_bit, _RETURN_ADDRESS, microseconds)
        except unicorn.UcError as error:
            address = self._engine.reg_read(self._pc)
            raise CheckFailedError(f"{function} crashed at {address:#x} on the emulated chip: {error}") from None
        if data_address := state[_MISALIGNED_ADDRESS]:
            raise CheckFailedError(f"{function} makes a misaligned access to {data_address:#x}, which may trap")
        return int(self._engine.reg_read(self._pc))

    def measure_stack_depth(self, function: str, arguments: Sequence[int], callee: str | None = None) -> int:
        """Call `function`, and return the bytes of stack that it used, or that its `callee` used."""
        state = self._hook_state
        state[_SP_REGISTER], state[_ENTRY_ADDRESS] = self._sp, self._image.functions[callee or function].start
        state[_ENTRY_SP], state[_MIN_SP] = 0, _STACK_TOP
        hook = self._add_hook(unicorn.UC_HOOK_BLOCK, _compile_hooks()[1])
        self.call(function, arguments, callee)
        self._remove_hook(hook)
        return int(state[_ENTRY_SP] - state[_MIN_SP])
