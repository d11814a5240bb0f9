"""A way to a node on which an acknowledgement can be lost."""

import socket
import threading
from contextlib import suppress

from .wire import PRODUCE, read_frame


class Relay:
    def __init__(self, port: int, target: int) -> None:
        self.port = port
        self.target = target
        # While this is set, the reply to a write closes its connection instead, and clears it.
        self.drop_next_ack = threading.Event()
        self.listener = socket.create_server(("127.0.0.1", port))
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self) -> None:
        while True:
            client, _ = self.listener.accept()
            threading.Thread(target=self.carry, args=[client], daemon=True).start()

    def carry(self, client: socket.socket) -> None:
        """One request at a time, so it is only for clients that expect a reply to each."""
        with (
            client,
            suppress(OSError),
            socket.create_connection(("127.0.0.1", self.target)) as node,
        ):
            while True:
                request = read_frame(client)
                node.sendall(request)
                reply = read_frame(node)
                if int.from_bytes(request[4:6]) == PRODUCE and self.drop_next_ack.is_set():
                    self.drop_next_ack.clear()
                    return
                client.sendall(reply)
