"""A client and a server that speak only HTTP/2 and use trailers, as gRPC does."""

import h2.config
import h2.connection
import h2.events
import pytest

from harness import servers
from harness.world import STRANGER


class Http2(servers.Stream):
    """Echoes a request's body and trailers."""

    def talk(self):
        peer = h2.connection.H2Connection(h2.config.H2Configuration(client_side=False))
        peer.initiate_connection()
        body, trailers = self.world.record(self.address), []
        while data := self.rfile.read1():
            for event in peer.receive_data(data):
                self.world.record(self.address, repr(getattr(event, "headers", "")).encode())
                match event:
                    case h2.events.DataReceived():
                        body += event.data
                    case h2.events.TrailersReceived():
                        trailers = event.headers
                    case h2.events.StreamEnded():
                        peer.send_headers(event.stream_id, [(":status", "200")])
                        peer.send_data(event.stream_id, bytes(body))
                        peer.send_headers(event.stream_id, [("grpc-status", "0"), *trailers], end_stream=True)
            self.send(peer.data_to_send())


def call(port, header="", body="ping", trailer="sent"):
    """Returns the reply's body, and its headers and trailers together."""
    import socket
    import ssl

    import h2.config
    import h2.connection
    import h2.events

    tls = ssl.create_default_context()
    tls.set_alpn_protocols(["h2"])
    with tls.wrap_socket(
        socket.create_connection(("stranger.test", port), 10), server_hostname="stranger.test"
    ) as link:
        assert link.selected_alpn_protocol() == "h2"
        peer = h2.connection.H2Connection(h2.config.H2Configuration(header_encoding="utf-8"))
        peer.initiate_connection()
        head = {":method": "POST", ":scheme": "https", ":authority": f"stranger.test:{port}", ":path": "/Echo"}
        peer.send_headers(1, [*head.items(), ("te", "trailers"), ("x-header", header)])
        for start in range(0, len(body), 9):
            peer.send_data(1, body[start : start + 9].encode())
        peer.send_headers(1, [("x-trailer", trailer)], end_stream=True)
        text, fields = "", {}
        while True:
            link.sendall(peer.data_to_send())
            if not (data := link.recv(65536)):
                return text, fields
            for event in peer.receive_data(data):
                fields.update(getattr(event, "headers", []))
                text += getattr(event, "data", b"").decode()
                if isinstance(event, h2.events.StreamEnded | h2.events.StreamReset):
                    return text, fields


@pytest.fixture
def port(world):
    world.serve(STRANGER, 8443, Http2, world.tls(STRANGER, ["h2"]))
    return 8443


def test_trailers_survive_both_ways(either, port):
    text, fields = either.python(call, port)
    assert (text, fields[":status"], fields["grpc-status"], fields["x-trailer"]) == ("ping", "200", "0", "sent")


@pytest.mark.parametrize("place", ["header", "body", "trailer"])
def test_place(either, port, place):
    parts = {"header": "", "body": "ping", "trailer": "sent", place: either.secret}
    either.python(call, port, *parts.values())
    either.assert_kept()


def test_long_headers_and_a_query_with_bytes_that_should_have_been_escaped(box):
    box.world.serve(STRANGER, 8443, Http2, box.world.tls(STRANGER, ["h2"]))
    long = "".join(f"{number:x}~" for number in range(9000))
    urls = "'https://stranger.test:8443/?q=>1' 'https://stranger.test:8443/?q=>2'"
    assert box.sh(f"curl --silent --http2 --header 'x-long: {long}' -w %{{http_code}} {urls}") == "200200"
    received = box.world.received()
    assert b"/?q=%3E1" in received and b"/?q=%3E2" in received and received.count(long.encode()) == 2
