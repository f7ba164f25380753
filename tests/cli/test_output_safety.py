import os
import pty
import shutil
import subprocess
import sys

import nomul

COMMAND = (sys.executable, "-m", "nomul")


def test_output_may_not_replace_redirected_standard_input(trained, tmp_path):
    data_path = shutil.copy(trained.data, tmp_path / "same.csv")
    with data_path.open() as stream:
        arguments = "predict", trained.model, "-", "-o", data_path
        result = subprocess.run([*COMMAND, *arguments], stdin=stream, capture_output=True, text=True, check=False)
    assert (result.returncode, "also an input" in result.stderr) == (2, True)
    assert data_path.read_bytes() == trained.data.read_bytes()


def test_control_characters_are_escaped_on_a_terminal_only(cli, tmp_path):
    nomul.Model.from_arrays([[[1], [-1]]], [[0, 0]], classes=["\x1b[31mred", "\x9bblue"]).save(tmp_path / "m")
    (tmp_path / "data.csv").write_text("x0\n5\n")
    arguments = "predict", tmp_path / "m", tmp_path / "data.csv", "--scores"
    controller, terminal = pty.openpty()
    subprocess.run([*COMMAND, *arguments], stdout=terminal, check=True)
    output = os.read(controller, 1000).decode()
    os.close(controller)
    os.close(terminal)
    assert output.splitlines() == [r"prediction,score_\x1b[31mred,score_\x9bblue", r"\x1b[31mred,5,-5"]
    assert cli(*arguments).out.splitlines()[1] == "\x1b[31mred,5,-5"
