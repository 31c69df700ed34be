"""A loopback relay to a test's own server, which can break a connection at any packet."""

import select
import socket
import threading
import time
from contextlib import suppress
from urllib.parse import urlsplit


class Relay:
    def __init__(self, url):
        parts = urlsplit(url)
        self._server = parts.hostname, parts.port
        self._listener = socket.create_server(("127.0.0.1", 0))
        plain = "sslmode=disable" if parts.scheme.startswith("postgres") else "ssl_disabled=true"
        account = parts.netloc.rpartition("@")[0]
        self.url = f"{parts.scheme}://{account}@127.0.0.1:{self._listener.getsockname()[1]}{parts.path}?{plain}"
        self._threads = []
        self._guard = threading.Lock()
        self.mend()
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def mend(self):
        self._sign, self.has_cut = None, False

    def cut(self, sign=b"", *, after=0, delivers=False, unnoticed=0, then=lambda: None):
        """Breaks the connection that next sends `sign`, once `after` such packets have passed.

        With `delivers` it is the answer that is lost. The server takes `unnoticed` seconds to learn of the break.
        """
        with self._guard:
            self._sign, self._after, self._delivers = sign, after, delivers
            self._unnoticed, self._then = unnoticed, then

    def is_idle(self):
        """The server has ended every session, so no commit is still on its way."""
        return not any(thread.is_alive() for thread in self._threads)

    def _accept(self):
        with suppress(OSError):
            while True:
                thread = threading.Thread(target=self._serve, args=(self._listener.accept()[0],), daemon=True)
                thread.start()
                self._threads = [thread, *filter(threading.Thread.is_alive, self._threads)]

    def _is_chosen(self, packet):
        with self._guard:
            if self._sign is None or self._sign not in packet:
                return False
            self._after -= 1
            if self._after < 0:
                self._sign = None
            return self._sign is None

    def _serve(self, client):
        with client, suppress(OSError), socket.create_connection(self._server) as server:
            with suppress(OSError):
                if self._pass_on(client, server):
                    self.has_cut = True
                    self._then()
                    client.shutdown(socket.SHUT_RDWR)
                    time.sleep(self._unnoticed)
            client.close()
            server.shutdown(socket.SHUT_WR)
            while server.recv(1 << 16):
                pass

    def _pass_on(self, client, server):
        """Until either end closes, or it is time to cut."""
        is_losing = False
        for end in (client, server):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while packet := (ready := select.select([client, server], [], [])[0][0]).recv(1 << 16):
            is_chosen = ready is client and self._is_chosen(packet)
            if (is_chosen and not self._delivers) or (is_losing and ready is server):
                return True
            is_losing |= is_chosen
            (server if ready is client else client).sendall(packet)
        return False
