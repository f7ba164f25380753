"""Compilation, emulation, simulation and synthesis of exported code. Only this package runs external tools."""
