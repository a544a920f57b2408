import asyncio
import signal
import sys
import time
from itertools import count

import pytest

from factflow.pipeline.interrupts import interrupt_outside_asyncio


@pytest.fixture
def _ctrl_c():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def leaves_a_loop_running(line):
    """With Ctrl-C at that line of the loop's start and end. None if it has fewer lines."""
    handler, lines, loop = signal.getsignal(signal.SIGINT), count(), asyncio.new_event_loop()

    def trace(frame, event, _):
        if event == "line" and frame.f_code.co_name.lstrip("_").startswith("run_forever") and next(lines) == line:
            handler(signal.SIGINT, frame)
        return trace

    try:
        loop.call_soon(loop.stop)
        sys.settrace(trace)
        loop.run_forever()
        sys.settrace(None)
        if next(lines) <= line:
            return None
        time.sleep(5)
        pytest.fail("the interrupt was lost")
    except KeyboardInterrupt:
        return loop.is_running()
    finally:
        sys.settrace(None)
        asyncio._set_running_loop(None)
        loop._thread_id = None
        loop.close()


def outcomes():
    lines = count()
    return list(iter(lambda: leaves_a_loop_running(next(lines)), None))


@pytest.mark.usefixtures("_ctrl_c")
def test_ctrl_c_at_any_line_of_an_event_loop_arrives_and_leaves_the_loop_usable():
    assert any(outcomes())
    interrupt_outside_asyncio()
    assert set(outcomes()) == {False}
