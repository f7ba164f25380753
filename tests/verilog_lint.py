from nomul.util.tools import require_executable, run_tool


def assert_lint_is_silent(directory, top_file):
    assert not run_tool(
        [require_executable("verilator", "verilator"), "--lint-only", "-Wall", top_file], directory
    ).stderr
    assert not run_tool(["iverilog", "-g2005", "-Wall", "-y.", "-tnull", top_file], directory).stderr
