import sys

import pytest

from nomul.util.optional import ONNXRUNTIME_MAX_PYTHON


def skip_without_onnxruntime():
    """Skip only on a Python that ONNX Runtime has no build for, even in CI."""
    if sys.version_info[:2] > ONNXRUNTIME_MAX_PYTHON:
        pytest.importorskip("onnxruntime", reason="ONNX Runtime has no build for this Python version")
