"""Show what a long fit is doing, in a notebook or a terminal."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# The plain line, not tqdm.auto: a fit has no total for a widget's bar to fill, and text needs no
# ipywidgets and survives in a saved notebook.
from tqdm import tqdm

# A fit that ends sooner than this shows nothing.
PATIENCE_SECONDS = 5.0
# One read can take minutes, so the clock ticks between stages too.
TICK_SECONDS = 0.25


@contextmanager
def progress(name: str, verbose: bool | str) -> Iterator[Callable[[str], None]]:
    """Gives a function that takes the name of each stage as it begins."""
    stages, finished, start = ["reading the data"], threading.Event(), time.monotonic()

    def status() -> str:
        return f"{name} [{tqdm.format_interval(time.monotonic() - start)}] {stages[-1]}"

    def display() -> None:
        if verbose == "auto" and finished.wait(PATIENCE_SECONDS):
            return
        # Under a user's own bar, leave=None clears the line instead of pushing that bar down.
        with tqdm(desc=(shown := status()), bar_format="{desc}", leave=None) as line:
            while not finished.wait(TICK_SECONDS):
                if (text := status()) != shown:  # a log file keeps every redraw
                    line.set_description_str(shown := text)
            line.set_description_str(status(), refresh=False)

    thread = threading.Thread(target=display, name="dasksdr-progress", daemon=True)
    if verbose:
        thread.start()
    try:
        yield stages.append
        stages.append("done")
    except BaseException:
        stages.append(f"stopped at: {stages[-1]}")
        raise
    finally:
        finished.set()
        if verbose:
            thread.join()
