"""Concurrent training jobs, with progress reports and cancellation on Ctrl-C."""

from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor

from joblib import cpu_count

from nomul.util.progress import ProgressCallback, ignore_progress


class ProgressReporter:
    """Runs jobs, and calls `progress_callback` with the name and the completed fraction of the current stage."""

    def __init__(self, progress_callback: ProgressCallback = ignore_progress) -> None:
        self._progress_callback = progress_callback
        self.notes: list[str] = []
        self._stage, self._completed_fraction, self._job_count, self._is_canceled = "", 0.0, 1, False

    def run_jobs[Job, Result](self, stage: str, function: Callable[[Job], Result], jobs: Sequence[Job]) -> list[Result]:
        """Map `function` over `jobs` in threads, which run in parallel because JAX and Numba release the GIL."""
        self._stage, self._completed_fraction, self._job_count, self._is_canceled = stage, 0.0, len(jobs), False
        self._progress_callback(stage, 0.0)
        with ThreadPoolExecutor(cpu_count()) as pool:
            try:
                return list(pool.map(function, jobs))
            finally:
                self._is_canceled = True

    def run_job[Result](self, stage: str, function: Callable[[], Result]) -> Result:
        """Like `run_jobs`, for one job."""
        return self.run_jobs(stage, lambda _: function(), [None])[0]

    def add_note(self, text: str) -> None:
        """Record a diagnostic message for the training summary."""
        self.notes.append(text)

    def advance(self, job_fraction: float) -> None:
        """Report that one job completed another `job_fraction`. Raise `CancelledError` if the stage was interrupted."""
        if self._is_canceled:
            raise CancelledError
        self._completed_fraction += job_fraction / self._job_count
        self._progress_callback(self._stage, min(self._completed_fraction, 1.0))
