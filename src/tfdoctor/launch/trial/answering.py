"""The launcher's thread that answers a trial's requests to write: the kernel's, and those of Python processes."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import socket
import threading
from typing import cast

from ...recording.trials import WriteKind
from .fence import Fence
from .place import Write
from .syscalls import Listener

REQUEST_SECONDS = 2.0  # a process that takes longer to send its few bytes has been stopped, and must not hold up others


class Answering:
    def __init__(self, socket_path: str, fence: Fence) -> None:
        self._fence = fence
        self._path = socket_path
        self._server = socket.socket(socket.AF_UNIX)
        self._server.bind(socket_path)
        self._server.listen(socket.SOMAXCONN)
        self._stop_request, self._stop_signal = socket.socketpair()
        self._thread: threading.Thread | None = None

    def start(self, listener: Listener | None) -> None:
        self._thread = threading.Thread(target=self._run, args=(listener,), daemon=True)
        self._thread.start()

    def stop(self) -> None:
        """From now on, every write of a process that is left fails."""
        self._stop_request.close()
        if self._thread:
            self._thread.join()
        self._stop_signal.close()
        self._server.close()
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self._path)

    def _run(self, listener: Listener | None) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # a signal must wake the main thread
        waiting = select.poll()
        waiting.register(self._server, select.POLLIN)
        waiting.register(self._stop_signal, select.POLLIN)
        if listener:
            waiting.register(listener, select.POLLIN)
        try:
            while True:
                for descriptor, events in waiting.poll():
                    if descriptor == self._stop_signal.fileno():
                        return
                    with contextlib.suppress(OSError):  # the one who asked is gone
                        if listener is None or descriptor == self._server.fileno():
                            self._answer_process()
                        elif events & select.POLLIN:
                            listener.answer_one()
                        else:  # no process is left
                            waiting.unregister(descriptor)
        finally:  # after a bug too, since the program would otherwise wait for ever
            self._server.close()
            if listener:
                listener.close()

    def _answer_process(self) -> None:
        connection, _ = self._server.accept()
        with connection, connection.makefile("rb") as request:
            connection.settimeout(REQUEST_SECONDS)
            kind, _, path = os.fsdecode(request.read()).partition("\0")
            if path:
                connection.send(bytes([self._fence.answer(Write(cast(WriteKind, kind), path))]))
