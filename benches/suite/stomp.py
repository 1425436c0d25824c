"""Just enough of a STOMP client to arrange a scene. `stowlog bench broker` supplies the load."""

import socket
from typing import Self

from .common import Failure

PATIENCE_SECONDS = 60

Headers = dict[str, str]


class Refused(Failure):
    """The broker sent an ERROR frame."""


class Client:
    def __init__(self, port: int, headers: Headers | None = None) -> None:
        self.socket = socket.create_connection(("127.0.0.1", port), PATIENCE_SECONDS)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.input = self.socket.makefile("rb")
        self.write("CONNECT", {"accept-version": "1.2", "host": "/", **(headers or {})})
        self.read()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.input.close()
        self.socket.close()

    def write(self, command: str, headers: Headers, body: bytes = b"") -> None:
        """The caller escapes the headers, so a value that was read can be written back as it is."""
        length = {"content-length": str(len(body))} if body else {}
        lines = "".join(f"{name}:{value}\n" for name, value in (headers | length).items())
        self.socket.sendall(f"{command}\n{lines}\n".encode() + body + b"\0")

    def read(self) -> tuple[Headers, bytes]:
        lines: list[str] = []
        while (line := self.input.readline()) != b"\n" or not lines:
            if not line:
                raise ConnectionResetError("the broker closed the connection")
            lines += [line.decode().removesuffix("\n")] if line != b"\n" else []
        headers = {name: value for name, _, value in (line.partition(":") for line in lines[1:])}
        if lines[0] == "ERROR":
            raise Refused(headers.get("message", "an ERROR frame"))
        body = self.input.read(int(headers.get("content-length", 0)))
        self.input.read(1)
        return headers, body

    def confirm(self, command: str, headers: Headers, body: bytes = b"") -> None:
        self.write(command, headers | {"receipt": "done"}, body)
        while "receipt-id" not in self.read()[0]:
            pass

    def subscribe(self, destination: str, headers: Headers | None = None) -> None:
        self.write("SUBSCRIBE", {"id": "0", "destination": destination, "ack": "client-individual"} | (headers or {}))

    def take_all(self, destination: str, headers: Headers | None = None) -> list[bytes]:
        """Receives and acknowledges all that a stowlog broker has there. Returns the start of each body."""
        self.subscribe(destination, {"stowlog.until-empty": "true"} | (headers or {}))
        starts = []
        while (frame := self.read())[0].get("browser") != "end":
            starts.append(frame[1][:8])
            self.write("ACK", {"id": frame[0]["ack"]})
        self.confirm("DISCONNECT", {})
        return starts
