"""Ctrl-C in a program that starts and stops an event loop all the time, as Snakemake does."""

import signal
import threading
from types import FrameType

RETRY_SECONDS = 0.01


def interrupt_outside_asyncio() -> None:
    """An interrupt within asyncio's own code can leave a loop marked as running, and the run ends in a traceback."""
    on_main_thread = threading.current_thread() is threading.main_thread()
    if on_main_thread and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _interrupt)


def _interrupt(number: int, frame: FrameType | None) -> None:
    if frame is None or not frame.f_globals.get("__name__", "").startswith("asyncio."):
        raise KeyboardInterrupt
    threading.Timer(RETRY_SECONDS, signal.pthread_kill, [threading.get_ident(), number]).start()
