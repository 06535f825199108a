"""A trial's line to its coordinator."""

from __future__ import annotations

import json
import os
import queue
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from multiprocessing.connection import Client
from typing import Any

from lightning_hpo.runtime.messages import ChildNews, Heard, LetGo, Report
from lightning_hpo.runtime.process_tree import kill_tree


@dataclass(frozen=True)
class Ticket:
    """What a process needs to reach its coordinator. Children find it in their environment."""

    address: str
    key: str
    group: int
    rank: int = 0

    def __str__(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def parse(cls, text: str) -> Ticket:
        return cls(**json.loads(text))


class Channel:
    """Passes messages to a function, for a trial that runs in the coordinator's own process."""

    def __init__(self, deliver: Callable[[Any], Any]) -> None:
        self._deliver = deliver
        self._inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.let_go: LetGo | None = None  # it may come at any time
        self.on_let_go: Callable[[], None] = lambda: None
        self.on_child_news: Callable[[ChildNews], None] = lambda news: None

    def send(self, message: Any) -> None:
        answer = self._deliver(message)
        if isinstance(message, Report) and answer is not None:
            self.take(answer)

    def take(self, message: Any) -> None:
        if isinstance(message, ChildNews):
            self.on_child_news(message)
            self.send(Heard(message.pid))
        elif isinstance(message, LetGo):
            self.let_go = message
            self.on_let_go()
        self._inbox.put(message)

    def receive(self, *kinds: type) -> Any:
        """Wait for the next message of one of these kinds, or of any."""
        while True:
            message = self._inbox.get()
            if not kinds or isinstance(message, kinds):
                return message


class SocketChannel(Channel):
    """The process and all that it started end when the coordinator does."""

    def __init__(self, ticket: Ticket) -> None:
        super().__init__(self._write)
        self._connection = Client(ticket.address, authkey=ticket.key.encode())
        self._writing = threading.Lock()
        threading.Thread(target=self._listen, daemon=True).start()
        if hasattr(os, "register_at_fork"):
            # A DataLoader worker that held the socket open would hide this process's death.
            os.register_at_fork(after_in_child=self._connection.close)

    def _write(self, message: Any) -> None:
        with self._writing:
            self._connection.send(message)

    def _listen(self) -> None:
        try:
            with suppress(EOFError, OSError):
                while True:
                    self.take(self._connection.recv())
        finally:
            kill_tree(os.getpid())
