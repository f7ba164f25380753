"""Reproductions of the papers' experiments. Each study is a module with a `run_study(StudyConfig) -> StudyResult`."""

from importlib import import_module

from nomul.studies.results import StudyConfig, StudyResult

__all__ = ["StudyConfig", "StudyResult", "run_study"]


def run_study(name: str, config: StudyConfig) -> StudyResult:
    """Import and run the study `name`."""
    result: StudyResult = import_module(f"nomul.studies.{name}").run_study(config)
    return result
