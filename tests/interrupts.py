"""Sends Ctrl-C at each place where Python would notice one: as a function begins, and as a call into C returns."""

import contextlib
import signal
import sys
from pathlib import Path

import itersolve

PACKAGE = str(Path(itersolve.__file__).parent)


def _place(frame, event):
    """The simulated driver stands for C code."""
    if event == "return" and frame.f_code.co_filename.endswith("simulated_driver.py"):
        frame = frame.f_back
    elif event not in ("call", "c_return"):
        return None
    file = frame.f_code.co_filename
    if file == contextlib.__file__ and frame.f_back.f_code.co_filename.startswith(PACKAGE):
        return frame.f_back.f_code.co_filename, frame.f_back.f_lineno, frame.f_code.co_name, frame.f_lineno
    # Python ignores an exception in a generator that is being dropped.
    is_resumed = (
        event == "call" and frame.f_lineno != frame.f_code.co_firstlineno
    ) or "<genexpr>" in frame.f_code.co_name
    return (
        (file, frame.f_lineno, frame.f_code.co_name, frame.f_lasti)
        if file.startswith(PACKAGE) and not is_resumed
        else None
    )


@contextlib.contextmanager
def _watching(see):
    sys.setprofile(lambda frame, event, _: (place := _place(frame, event)) and see(place))
    try:
        yield
    finally:
        sys.setprofile(None)


def places_in(action, files=("",)):
    """Each once, in the files whose paths in the package begin with one of those given."""
    places = []
    with _watching(places.append):
        action()
    return [place for place in dict.fromkeys(places) if place[0][len(PACKAGE) + 1 :].startswith(files)]


def interrupt(action, target):
    """Returns the exception. Keep it: an interactive session does, with every frame that it passed through."""
    sent = []

    def see(place):
        if place == target and not sent:
            sent.append(place)
            signal.raise_signal(signal.SIGINT)

    try:
        with _watching(see):
            action()
    except KeyboardInterrupt as error:
        return error
    finally:
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler, target
    assert not sent, f"Ctrl-C was lost at {target}"
    return None
