"""A link on loopback that can be slow, cut, or deaf to replies. The tests use it too."""

import contextlib
import queue
import socket
import threading
import time
from typing import Self


class Proxy:
    def __init__(self, target_port: int, round_trip_seconds: float = 0) -> None:
        self.target_port, self.round_trip_seconds = target_port, round_trip_seconds
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self.listener.getsockname()[1]}"
        self.sockets: list[socket.socket] = []
        self.is_cut = False
        # So many more replies pass. The next is lost, and its connection with it.
        self.replies_left: int | None = None
        # The same for bytes to the target, after which the link is cut.
        self.bytes_left: int | None = None
        self.bytes_sent = 0

    def __enter__(self) -> Self:
        threading.Thread(target=self.accept, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.sockets.append(self.listener)
        self.cut()

    def cut(self) -> None:
        self.is_cut = True
        while self.sockets:
            hang_up(self.sockets.pop())

    def mend(self) -> None:
        self.is_cut, self.replies_left, self.bytes_left = False, None, None

    def accept(self) -> None:
        with self.listener, contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self.serve, args=[self.listener.accept()[0]]).start()

    def serve(self, source: socket.socket) -> None:
        with source, socket.socket() as target:
            self.sockets += [source, target]
            if self.is_cut or target.connect_ex(("127.0.0.1", self.target_port)):
                return
            replies = threading.Thread(target=self.carry, args=[target, source, True])
            replies.start()
            self.carry(source, target, False)
            replies.join()

    def passes(self, size: int, is_reply: bool) -> bool:
        if is_reply and self.replies_left is not None:
            self.replies_left = self.replies_left - 1 if self.replies_left else None
            return self.replies_left is not None
        if not is_reply:
            self.bytes_sent += size
            if self.bytes_left is not None:
                self.bytes_left -= size
                self.is_cut |= self.bytes_left < 0
        return not self.is_cut

    def carry(self, start: socket.socket, end: socket.socket, is_reply: bool) -> None:
        on_the_way: queue.SimpleQueue[tuple[float, bytes]] = queue.SimpleQueue()

        def deliver() -> None:
            with contextlib.suppress(OSError):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                while (packet := on_the_way.get())[1]:
                    time.sleep(max(0, packet[0] - time.monotonic()))
                    end.sendall(packet[1])
            hang_up(start)
            hang_up(end)

        courier = threading.Thread(target=deliver)
        courier.start()
        with contextlib.suppress(OSError):
            while (data := start.recv(1 << 18)) and self.passes(len(data), is_reply):
                on_the_way.put((time.monotonic() + self.round_trip_seconds / 2, data))
        on_the_way.put((0, b""))
        courier.join()


def hang_up(connection: socket.socket) -> None:
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
