"""The link protocol in Python, to play a peer that misbehaves. It sends no heartbeats by itself."""

import socket
import ssl
import struct
from pathlib import Path

HELLO, HEARTBEAT, DATA = 1, 2, 3
FRAME_LIMIT = 64 * 2**20


def tls_context(folder, server=False, certificate=True):
    """With the certificate in `folder`, trusting that folder's authority."""
    folder = Path(folder)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if server else ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_REQUIRED
    context.load_verify_locations(folder / "authority.pem")
    if certificate:
        context.load_cert_chain(folder / "host.pem", folder / "host.key")
    return context


def frame(kind, body=b"", size=None):
    return struct.pack("<II", kind, len(body) if size is None else size) + body


def message(kind, data=b""):
    """What goes into frames of data."""
    return struct.pack("<QQ", len(kind), len(data)) + kind.encode() + data


class Peer:
    def __init__(self, connection, versions=(2, 2)):
        """With `versions` of None, the hellos are left to the caller."""
        self.socket, self.bodies = connection, bytearray()
        if versions:
            self.send_raw(frame(HELLO, struct.pack("<II", *versions)))
            self.hello = self.receive_frame()

    @classmethod
    def dial(cls, folder, port, host="127.0.0.1", context=None, **options):
        plain = socket.create_connection((host, port), timeout=60)
        return cls((context or tls_context(folder)).wrap_socket(plain), **options)

    @classmethod
    def accept(cls, folder, listener, context=None, **options):
        """Take one call on `listener`, which socket.create_server() made."""
        listener.settimeout(60)
        plain, _ = listener.accept()
        plain.settimeout(60)
        context = context or tls_context(folder, server=True)
        return cls(context.wrap_socket(plain, server_side=True), **options)

    def __enter__(self):
        return self

    def __exit__(self, *problem):
        self.socket.close()

    def send_raw(self, data):
        self.socket.sendall(data)

    def send(self, kind, data=b""):
        whole = message(kind, data)
        for start in range(0, len(whole), FRAME_LIMIT):
            self.send_raw(frame(DATA, whole[start : start + FRAME_LIMIT]))

    def beat(self):
        self.send_raw(frame(HEARTBEAT))

    def read(self, size):
        data = bytearray()
        while len(data) < size:
            try:
                more = self.socket.recv(size - len(data))
            except (ConnectionError, ssl.SSLEOFError):
                more = b""
            if not more:
                return None
            data += more
        return bytes(data)

    def receive_frame(self):
        """Its type and body, or None once the link is closed."""
        if (header := self.read(8)) is None:
            return None
        kind, size = struct.unpack("<II", header)
        return None if (body := self.read(size)) is None else (kind, body)

    def take(self, size):
        while len(self.bodies) < size:
            if not (received := self.receive_frame()):
                return None
            self.bodies += received[1]
        taken, self.bodies = bytes(self.bodies[:size]), self.bodies[size:]
        return taken

    def receive(self):
        """A message's kind and data, or None once the link is closed."""
        if (header := self.take(16)) is None:
            return None
        text, data = (self.take(size) for size in struct.unpack("<QQ", header))
        return None if text is None or data is None else (text.decode(), data)
