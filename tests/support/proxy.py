"""A loopback relay to a test's own server, which breaks a connection at its commit."""

import select
import socket
import threading
from contextlib import suppress
from urllib.parse import urlsplit


class CommitBreaker:
    """The first transaction that sends `sign` has its COMMIT held back or its answer lost."""

    def __init__(self, url, sign, *, commits, then=lambda: None):
        parts = urlsplit(url)
        self._server, self._sign, self._commits, self._then = (parts.hostname, parts.port), sign, commits, then
        self._listener = socket.create_server(("127.0.0.1", 0))
        plain = "sslmode=disable" if parts.scheme.startswith("postgres") else "ssl_disabled=true"
        account = parts.netloc.rpartition("@")[0]
        self.url = f"{parts.scheme}://{account}@127.0.0.1:{self._listener.getsockname()[1]}{parts.path}?{plain}"
        self.has_broken = False
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client):
        with client, socket.create_connection(self._server) as server, suppress(OSError):
            is_marked = is_losing = False
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                ready = select.select([client, server], [], [])[0][0]
                data = ready.recv(1 << 16)
                is_marked |= ready is client and self._sign in data
                is_commit = ready is client and is_marked and b"COMMIT" in data and not self.has_broken
                if (is_commit and not self._commits) or (is_losing and ready is server):
                    self.has_broken = True
                    return self._then()
                if not data:
                    return None
                is_losing |= is_commit
                (server if ready is client else client).sendall(data)
