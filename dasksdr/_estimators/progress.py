"""Show what a long fit is doing, in a notebook or a terminal."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# A fit that ends sooner than this shows nothing.
PATIENCE_SECONDS = 5.0


@contextmanager
def progress(name: str, verbose: bool | str) -> Iterator[Callable[[str], None]]:
    """Gives a function that takes the name of each stage as it begins."""
    stages, finished = ["reading the data"], threading.Event()

    def display() -> None:
        if verbose == "auto" and finished.wait(PATIENCE_SECONDS):
            return
        from tqdm.auto import tqdm  # slow to import, and short fits never need it

        with tqdm(desc=name, bar_format="{desc} [{elapsed}]{postfix}") as bar:
            # One read can take minutes, so the clock ticks between stages too.
            while True:
                bar.set_postfix_str(stages[-1])
                if finished.wait(0.5):
                    break
            bar.set_postfix_str(stages[-1])

    thread = threading.Thread(target=display, daemon=True)
    if verbose:
        thread.start()
    try:
        yield stages.append
        stages.append("done")
    finally:
        finished.set()
        if verbose:
            thread.join()
