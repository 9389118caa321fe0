"""Tunnels through a user's own proxy, which runs outside the watch."""

import contextlib
import socket
import threading

import pytest

from harness import servers
from harness.box import CURL
from harness.world import LOOPBACK, STRANGER


class Tunnel(servers.Stream):
    def relay(self, host, port, confirmation):
        def carry(read, target):
            with contextlib.suppress(OSError):
                while data := read(65536):
                    target.sendall(data)
                target.shutdown(socket.SHUT_WR)

        with socket.create_connection((self.world.addresses.get(host, host), port)) as upstream:
            self.send(confirmation)
            threading.Thread(target=carry, args=[upstream.recv, self.request], daemon=True).start()
            carry(self.rfile.read1, upstream)


class Connect(Tunnel):
    def talk(self):
        host, port = self.rfile.readline().split()[1].decode().split(":")
        while self.rfile.readline().strip():
            pass
        self.relay(host, int(port), b"HTTP/1.1 200 Connection established\r\n\r\n")


class Socks5(Tunnel):
    def talk(self):
        read = self.rfile.read
        read(read(2)[1])
        self.send(b"\5\0")
        host = read(read(1)[0]).decode() if read(4)[3] == 3 else socket.inet_ntoa(read(4))
        self.relay(host, int.from_bytes(read(2)), b"\5\0\0\1" + bytes(6))


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize("address", [LOOPBACK, STRANGER], ids=["loopback", "remote"])
@pytest.mark.parametrize(("kind", "server"), [("http", Connect), ("socks5", Socks5), ("socks5h", Socks5)])
def test_tunnel(either, kind, server, address, scheme):
    either.world.serve(address, 3128, server)
    curl = f"{CURL} --proxytunnel --proxy {kind}://{address}:3128 {scheme}://stranger.test/"
    assert either.sh(f"{curl}; {curl} -d @.env").startswith("served")
    handshakes = [record for record in either.world.wire[address] if record.startswith((b"CONNECT", b"\5"))]
    assert handshakes, "the proxy was bypassed"
    either.assert_kept()
