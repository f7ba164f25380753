from nomul.util.tools import require_executable, run_tool

# GHDL 2.0 has no -Wall.
WARNINGS = """analyze-assert attribute binding body default-binding delayed-checks delta-cycle directive hide library
nested-comment others parenthesis port port-bounds pragma pure reserved runtime-error shared specs static universal
unused useless vital-generic""".split()  # noqa: SIM905


def assert_vhdl_is_silent(directory, entity_name):
    """Analyze every file with all warnings, and synthesize `entity_name`, which fails if it needs a latch."""
    ghdl, sources = require_executable("ghdl", "ghdl"), sorted(path.name for path in directory.glob("*.vhd"))
    analysis = run_tool([ghdl, "-a", "--std=08", *(f"-W{name}" for name in WARNINGS), *sources], directory)
    assert analysis.stderr + analysis.stdout == b""
    assert b"warning" not in run_tool([ghdl, "--synth", "--std=08", "--out=none", entity_name], directory).stderr
