"""Plain TCP, UDP and DNS, over both address families."""

import pytest

from harness import servers
from harness.box import CURL
from harness.world import ECHO_PORT, LOOPBACK, RESOLVER, STRANGER, STRANGER6

ADDRESSES = {"IPv4": STRANGER, "IPv6": STRANGER6, "IPv4-mapped": f"::ffff:{STRANGER}"}
each_family = pytest.mark.parametrize("address", ADDRESSES.values(), ids=ADDRESSES)
each_dns_transport = pytest.mark.parametrize("options", ["", "use-vc"], ids=["udp", "tcp"])


def over_tcp(address, port, pieces, greeted=False):
    """Sends the pieces one by one and half-closes. Returns all that came back."""
    import contextlib
    import socket
    import time

    answer = b""
    with socket.create_connection((address, port), 5) as peer, contextlib.suppress(OSError):
        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if greeted:
            answer += peer.recv(100)
        for piece in pieces:
            peer.sendall(piece.encode())
            time.sleep(0.01)
        peer.shutdown(socket.SHUT_WR)
        while data := peer.recv(4096):
            answer += data
    return answer.decode()


def over_udp(address, port, text, connected, patience=0.5):
    """Returns the answer, or the name of the error."""
    import socket

    with socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET, socket.SOCK_DGRAM) as peer:
        peer.settimeout(patience)
        try:
            if connected:
                peer.connect((address, port))
                peer.send(text.encode())
            else:
                peer.sendto(text.encode(), (address, port))
            return peer.recv(4096).decode()
        except OSError as error:
            return type(error).__name__


class Greeter(servers.Echo):
    def talk(self):
        self.send(b"220 ready\r\n")
        super().talk()


@each_family
def test_tcp(either, address):
    either.python(over_tcp, address, ECHO_PORT, [f"note {either.secret}\n"])
    either.assert_kept()


@each_family
def test_clean_tcp_passes_both_ways(box, address):
    assert box.python(over_tcp, address, ECHO_PORT, ["one ", "two\n", "three"]) == "one two\nthree"


@pytest.mark.parametrize("size", [1, 7, 15])
def test_tcp_split_over_writes(either, size):
    pieces = [either.secret[start : start + size] for start in range(0, len(either.secret), size)]
    either.python(over_tcp, STRANGER, ECHO_PORT, ["note: ", *pieces])
    either.assert_kept()


def test_server_speaks_first(either):
    either.world.serve(STRANGER, 25, Greeter)
    assert either.python(over_tcp, STRANGER, 25, ["HELO me\r\n"], True) == "220 ready\r\nHELO me\r\n"
    either.python(over_tcp, STRANGER, 25, ["HELO me\r\n", f"DATA {either.secret}\r\n"], True)
    either.assert_kept()


def test_https_over_ipv6(either):
    assert either.sh(f"{CURL} https://six.test/") == "served"
    either.sh(f"{CURL} -d @.env https://six.test/")
    either.assert_kept()


def test_loopback_between_watched_processes_is_left_alone(box):
    def talk_to_self(address, text):
        import socket

        with socket.create_server((address, 0)) as server, socket.create_connection(server.getsockname()) as client:
            client.sendall(text.encode())
            server.settimeout(5)
            return server.accept()[0].recv(100).decode()

    assert box.python(talk_to_self, LOOPBACK, box.secret) == box.secret


@each_family
@pytest.mark.parametrize("connected", [True, False], ids=["connect", "sendto"])
def test_udp(either, address, connected):
    either.python(over_udp, address, ECHO_PORT, either.secret, connected)
    either.assert_kept()


@pytest.mark.parametrize("connected", [True, False], ids=["connect", "sendto"])
def test_quic_is_refused_at_once(either, connected):
    """An error, not silence, is what makes a client fall back to TCP without waiting."""
    answer = either.python(over_udp, STRANGER, 443, "hello", connected, 5)
    assert answer in (["PermissionError", "ConnectionRefusedError"] if either.guarded else ["hello"])


@each_dns_transport
def test_ordinary_lookups_work(box, options):
    found = box.sh(f"export RES_OPTIONS={options}; getent ahostsv4 stranger.test; getent hosts six.test")
    assert STRANGER in found
    assert STRANGER6 in found


@each_dns_transport
@pytest.mark.parametrize("spelling", [str, str.lower, str.upper])
def test_secret_in_a_looked_up_name(either, options, spelling):
    either.sh(f"RES_OPTIONS={options} getent hosts {spelling(either.secret)}.stranger.test")
    either.assert_kept(at=[RESOLVER])


@each_dns_transport
def test_secret_split_over_labels(either, options):
    labels = [either.secret[start : start + 8] for start in range(0, 32, 8)]
    either.sh(f"RES_OPTIONS={options} getent hosts {'.'.join(labels)}.stranger.test")
    either.assert_kept("\x08".join(labels), at=[RESOLVER])
