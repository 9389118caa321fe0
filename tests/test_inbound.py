"""What a watched server answers to a peer on another host."""

import http.client
import random
import socket
import sys

import pytest

from harness.box import AS_NOBODY, wait_for
from harness.world import CLOUD, LOOPBACK, STRANGER, STRANGER6

PORT = 8123


def serve(box, launcher=None):
    """Serves the working folder, and returns once it listens."""
    server = box.start(sys.executable, "-um", "http.server", "--bind", "::", str(PORT), launcher=launcher)
    assert "Serving" in server.stdout.readline()
    return server


def fetch(path, peer=STRANGER):
    called = {STRANGER: CLOUD}.get(peer, peer)
    connection = http.client.HTTPConnection(called, PORT, timeout=10, source_address=(peer, 0))
    try:
        connection.request("GET", path)
        return connection.getresponse().read()
    except (OSError, http.client.HTTPException):
        return None


@pytest.mark.parametrize("peer", [STRANGER, STRANGER6])
def test_a_secret_is_not_served_and_other_files_are(either, peer):
    either.write("page.txt", "hello\n" * 50_000)
    server = serve(either)
    assert fetch("/page.txt", peer) == b"hello\n" * 50_000
    assert peer in server.stderr.readline(), "the server must see its real peer"
    assert (either.secret.encode() in (fetch("/.env", peer) or b"")) != either.guarded
    if either.guarded:
        assert [event["secret"] for event in either.events(verdict="block")] == ["DB_PASSWORD"]


def test_a_derived_file_is_not_served(either):
    either.sh("gzip -nc .env > cache.bin")
    serve(either)
    assert (fetch("/cache.bin") == (either.home / "cache.bin").read_bytes()) != either.guarded


def test_a_peer_on_this_host_is_left_alone(box):
    serve(box)
    assert box.secret.encode() in fetch("/.env", LOOPBACK)


def test_the_next_server_on_the_port_is_left_alone_if_it_is_not_watched(box):
    agent = box.shell()
    agent(f"{sys.executable} -m http.server --bind :: {PORT} >/dev/null 2>&1 &")
    wait_for(lambda: fetch("/"), "the watched server")
    agent("kill $!; wait")
    with socket.socket() as probe:
        assert probe.connect_ex((CLOUD, PORT)) != 0
    serve(box, AS_NOBODY)
    assert box.secret.encode() in fetch("/.env")


def test_a_server_that_has_read_its_settings_serves_pictures_and_no_archive(box):
    noise = random.Random(1).randbytes(5000)
    box.write("a.png", noise)
    box.write("a.bin", noise)
    box.write("app.py", "import http.server as h\nopen('.env').read()\nh.test(h.SimpleHTTPRequestHandler, port=8123)\n")
    agent = box.shell()
    agent(f"{sys.executable} app.py >/dev/null 2>&1 &")
    wait_for(lambda: fetch("/"), "the server")
    assert (fetch("/a.png"), fetch("/a.bin")) == (noise, None)
    agent("kill $!; wait")
