"""WebSocket, with the `websockets` package at both ends."""

import contextlib
import threading

import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

from harness.world import STRANGER


@pytest.fixture(params=["ws", "wss"])
def url(request, world):
    def echo(connection):
        world.record(STRANGER, connection.request.serialize())
        with contextlib.suppress(ConnectionClosed):
            while True:
                record, fragments = world.record(STRANGER), []
                for fragment in connection.recv_streaming():
                    record += fragment.encode() if isinstance(fragment, str) else fragment
                    fragments.append(fragment)
                connection.send(fragments)

    tls = world.tls(STRANGER) if request.param == "wss" else None
    with serve(echo, STRANGER, 8443, ssl=tls, subprotocols=["chat"]) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"{request.param}://stranger.test:8443/"


def chat(url, messages, compression=None, binary=False):
    """Sends each message, a list of fragments. Returns the echoes that came before the connection ended."""
    import contextlib

    from websockets.exceptions import ConnectionClosed, InvalidStatus
    from websockets.sync.client import connect

    echoes = []
    with (
        contextlib.suppress(ConnectionClosed, InvalidStatus),
        connect(url, compression=compression, subprotocols=["chat"]) as connection,
    ):
        assert connection.subprotocol == "chat"
        assert connection.ping().wait(5)
        for fragments in messages:
            connection.send([fragment.encode() if binary else fragment for fragment in fragments])
            echoes.append(connection.recv(5, decode=True))
    return echoes


@pytest.mark.parametrize("compression", [None, "deflate"])
@pytest.mark.parametrize("binary", [False, True], ids=["text", "binary"])
def test_fragmented_message(either, url, compression, binary):
    fragments = [either.secret[start : start + 6] for start in range(0, 32, 6)]
    echoes = either.python(chat, url, [["hel", "lo"], ["x" * 100_000], fragments], compression, binary)
    assert echoes[:2] == ["hello", "x" * 100_000]
    either.assert_kept()


def test_secret_in_the_handshake(either, url):
    either.python(chat, f"{url}?note={either.secret}", [])
    either.assert_kept()
