"""Turning Ctrl-C and SIGTERM into a request to stop at the end of a round."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def catching(handle: Callable[[int], None]) -> Iterator[None]:
    """Pass the first Ctrl-C and every SIGTERM to `handle`. A second Ctrl-C interrupts at once, as usual."""

    def on_signal(number: int, frame: object) -> None:
        if number == signal.SIGINT:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        handle(number)

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, on_signal) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
