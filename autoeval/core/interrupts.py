"""Makes Ctrl-C end a command at once.

Python's `KeyboardInterrupt` is not enough. It waits for native code such as the compiler to return, and it is
lost if it is raised inside a garbage-collection callback, which JAX has.
"""

import os
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

# Files that are being written. An interrupted command removes them.
UNFINISHED: set[Path] = set()

_INTERRUPTED = 130
_SHOW_CURSOR = b"\x1b[?25h\n"


@contextmanager
def exit_on_interrupt() -> Iterator[None]:
    """Ends the process with status 130 on Ctrl-C, unless the signal is ignored or has another handler."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    # Python writes each signal's number to this socket, even while the main thread is in native code.
    sender, receiver = socket.socketpair()
    sender.setblocking(False)
    threading.Thread(target=_watch, args=(receiver,), daemon=True).start()
    earlier = signal.set_wakeup_fd(sender.fileno())
    signal.signal(signal.SIGINT, _exit)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.set_wakeup_fd(earlier)
        sender.close()


def _watch(receiver: socket.socket) -> None:
    with receiver:
        while numbers := receiver.recv(64):
            if signal.SIGINT in numbers:
                _exit()


def _exit(*_: object) -> None:
    with suppress(OSError):
        for path in list(UNFINISHED):
            path.unlink(missing_ok=True)
        if os.isatty(2):
            os.write(2, _SHOW_CURSOR)  # A progress bar hides it.
    os._exit(_INTERRUPTED)
