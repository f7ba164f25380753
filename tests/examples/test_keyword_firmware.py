"""The example firmware fits a CH32V003, and reports the reference's events in an emulator with mocked peripherals."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest
import unicorn
from msgspec.structs import replace
from random_signal_networks import generate_keyword_network
from unicorn import riscv_const

from nomul.backends.c.selection import select_program
from nomul.errors import CheckFailedError
from nomul.ir import Detector
from nomul.ir.reference import compute_scores, split_stream
from nomul.util.tools import require_executable, run_tool

SOURCE_DIRECTORY = Path(__file__).parents[2] / "examples" / "keyword_firmware"
RAM_START = 0x2000_0000
# What a RAM budget of 1,536 bytes leaves beside the smallest estimate of the stack.
MAX_STATE_BYTES = 1400
RCC_CTLR, RCC_CFGR0, ADC_CTLR2, ADC_RDATAR = 0x4002_1000, 0x4002_1004, 0x4001_2408, 0x4001_244C
USART_STATR, USART_DATAR = 0x4001_3800, 0x4001_3804
# The registers after start-up, with the values that the constants of WCH's SDK give.
EXPECTED_REGISTERS = {
    0x4002_2000: 0x01,  # One flash wait state.
    RCC_CTLR: 0x0300_0083,  # The PLL runs.
    RCC_CFGR0: 0xC00A,  # The PLL is the undivided system clock, and the ADC has an eighth of it.
    0x4002_1018: 0x4230,  # The clocks of USART1, the ADC and ports D and C.
    0x4002_101C: 0x01,  # The clock of TIM2.
    0x4001_1000: 0x4440_4444,  # PC4 is analog.
    0x4001_1400: 0x4494_4444,  # PD5 is an alternate-function output.
    0x4001_3808: 417,  # 48 MHz / 115,200 baud.
    0x4001_380C: 0x2008,  # USART1 transmits.
    0x4001_2434: 2,  # The ADC converts channel 2.
    0x4001_2410: 0x180,  # It samples for 73 cycles.
    0x4001_2404: 0x0200_0020,  # It interrupts after each conversion.
    ADC_CTLR2: 0x0016_0001,  # TIM2 triggers it.
    0xE000_E100: 1 << 29,  # The ADC's interrupt is enabled.
    0x4000_002C: 5999,  # 48 MHz / 8 kHz - 1.
    0x4000_0004: 0x20,  # TIM2's update event is its trigger output.
    0x4000_0000: 0x01,  # TIM2 runs.
}


class MockChip:
    """A CH32V003 that has run from reset until it sleeps. An access outside its RAM and peripherals raises an error."""

    def __init__(self, flash):
        self.flash, self.output, self.adc_code = flash, b"", None
        self.registers = {RCC_CTLR: 0x83, RCC_CFGR0: 0x20, 0x4001_1000: 0x4444_4444, 0x4001_1400: 0x4444_4444}
        self.engine = engine = unicorn.Uc(unicorn.UC_ARCH_RISCV, unicorn.UC_MODE_RISCV32)
        engine.mem_map(0, 16384, unicorn.UC_PROT_READ | unicorn.UC_PROT_EXEC)
        engine.mem_write(0, flash)
        engine.mem_map(RAM_START, 4096, unicorn.UC_PROT_READ | unicorn.UC_PROT_WRITE)
        engine.mem_write(RAM_START, b"\xa5" * 4096)
        for base in (0x4000_0000, 0xE000_0000):
            engine.mmio_map(base, 0x30000, self.read_register, base, self.write_register, base)
        engine.reg_write(riscv_const.UC_RISCV_REG_PC, 0)
        hook = engine.hook_add(unicorn.UC_HOOK_CODE, self.record_vector_table)
        self.run_instructions(100_000)
        engine.hook_del(hook)
        engine.ctl_flush_tb()

    def record_vector_table(self, engine, address, size, _):
        """Unicorn ignores a write of WCH's mode 3 to mtvec, so this decodes `csrw mtvec, register`."""
        instruction = int.from_bytes(self.flash[address : address + size], "little")
        if instruction & ~(31 << 15) == 0x3050_1073:
            self.mtvec = engine.reg_read(riscv_const.UC_RISCV_REG_X0 + (instruction >> 15 & 31))

    def read_register(self, engine, offset, size, base):
        if base + offset == ADC_RDATAR:
            code, self.adc_code = self.adc_code, None
            return code
        return 0x80 if base + offset == USART_STATR else self.registers.get(base + offset, 0)

    def write_register(self, engine, offset, size, value, base):
        # The PLL locks, the clock switches and the ADC calibrates without delay.
        updates = {
            RCC_CTLR: value | (value >> 24 & 1) << 25,
            RCC_CFGR0: value | (value & 3) << 2,
            ADC_CTLR2: value & ~12,
        }
        if base + offset == USART_DATAR:
            self.output += bytes([value])
        else:
            self.registers[base + offset] = updates.get(base + offset, value)

    def run_instructions(self, count):
        """Emulation also stops at `wfi`."""
        self.engine.emu_start(self.engine.reg_read(riscv_const.UC_RISCV_REG_PC), -1, count=count)

    def convert_samples(self, codes, instructions_per_sample):
        """Raise the ADC's interrupt for each of `codes`, at whichever instruction the main loop has reached."""
        read, write = self.engine.reg_read, self.engine.reg_write
        assert self.mtvec == 3
        handler_address = int.from_bytes(self.flash[4 * 29 : 4 * 30], "little")
        for code in codes.tolist():
            if self.adc_code is None and read(riscv_const.UC_RISCV_REG_MSTATUS) & 8:
                self.adc_code = code
                write(riscv_const.UC_RISCV_REG_MEPC, read(riscv_const.UC_RISCV_REG_PC))
                write(riscv_const.UC_RISCV_REG_MSTATUS, 0x1880)
                write(riscv_const.UC_RISCV_REG_PC, handler_address)
            self.run_instructions(instructions_per_sample)


def build_firmware(network, directory, *variables):
    """Return the flash image, and the used bytes of flash and of RAM."""
    require_executable("riscv64-unknown-elf-gcc", "gcc-riscv64-unknown-elf")
    network.save(directory / "words.nomul")
    paths = f"MODEL={directory / 'words.nomul'}", f"BUILD_DIRECTORY={directory}", f"NOMUL={sys.executable} -m nomul"
    process = run_tool([require_executable("make", "make"), *paths, *variables], SOURCE_DIRECTORY)
    assert b"warning" not in process.stderr
    return (directory / "firmware.bin").read_bytes(), *map(int, re.findall(rb"(?:FLASH|RAM): +(\d+) B", process.stdout))


def test_firmware_fits_and_reports_reference_events(tmp_path):
    rng = np.random.default_rng(0)
    times, levels = np.arange(18_200), np.repeat(rng.choice([3, 40, 400], 19), 1000)[:18_200]
    codes = (530 + levels * np.sin(times**2 / 9000) + rng.normal(0, 2, len(times))).astype(int)
    network = replace(generate_keyword_network(step=2000, weight_scale=1.9), detector=Detector(1, 1, 1))
    events = network.detector.evaluate(compute_scores(network, split_stream(network, (codes[:, None] - 512) * 64)))
    flash, flash_size, ram_size = build_firmware(network, tmp_path)
    assert 14_000 < len(flash) == flash_size <= 16_384
    assert 1536 < ram_size <= 2048

    chip = MockChip(flash)
    assert chip.registers == EXPECTED_REGISTERS
    # A sample period has 6,000 cycles, and this allows three for each instruction.
    chip.convert_samples(codes, 2000)
    expected_lines = [network.output.labels[index] for index in events if index >= 0]
    assert len(expected_lines) >= 3
    assert chip.output.decode().split("\r\n") == [*expected_lines, ""]
    # The linker counts 224 bytes of stack, and 48 of them stay unused.
    assert chip.engine.mem_read(RAM_START + 2048 - 224, 48) == b"\xa5" * 48
    assert ram_size - select_program(network).stream.state_bytes <= 2048 - MAX_STATE_BYTES
    assert chip.engine.mem_read(RAM_START + 2048, 2048) == b"\xa5" * 2048

    chip.output = b""
    chip.convert_samples(codes[:1000], 100)
    assert chip.output.startswith(b"error: queue overrun\r\n")


def test_queue_that_exceeds_ram_fails_to_link(tmp_path):
    with pytest.raises(CheckFailedError):
        build_firmware(generate_keyword_network(), tmp_path, "DEFINES=-DQUEUE_LENGTH=512")
    assert (tmp_path / "keyword.c").exists()
    assert not (tmp_path / "firmware.bin").exists()
