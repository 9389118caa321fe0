"""Bad input gets a clear message, and nothing passes uninspected."""

import gzip
import json
import os
import random
import re

import pytest
import zstandard

from harness import fakes
from harness.box import AS_NOBODY, CURL, WITHOUT_SYS
from harness.world import STRANGER

FETCH = f"{CURL} https://stranger.test/"
CHAT = "https://api.openai.com/v1/chat/completions"
each_destination = pytest.mark.parametrize("url", ["https://stranger.test/", CHAT], ids=["stranger", "model"])
MALFORMED = {
    "two lengths": "POST / HTTP/1.1\r\nhost: a\r\ncontent-length: 0\r\ncontent-length: 32\r\n\r\n{}",
    "bad chunk size": "POST / HTTP/1.1\r\nhost: a\r\ntransfer-encoding: chunked\r\n\r\nzz\r\n{}\r\n0\r\n\r\n",
    "header without a colon": "GET / HTTP/1.1\r\nhost: a\r\n{}\r\n\r\n",
    "bytes after the body": "POST / HTTP/1.1\r\nhost: a\r\ncontent-length: 2\r\n\r\nhi{}\r\n\r\n",
    "huge header": "GET / HTTP/1.1\r\nhost: a\r\nx: " + "a" * 60_000 + "{}\r\n\r\n",
}


def send_raw(address, text):
    import contextlib
    import socket

    with socket.create_connection((address, 80), 2) as peer, contextlib.suppress(OSError):
        peer.sendall(text.encode())
        return peer.recv(4096).decode()


@pytest.mark.parametrize("fault", MALFORMED)
def test_malformed_request(either, fault):
    answer = either.python(send_raw, STRANGER, MALFORMED[fault].format(either.secret))
    assert (either.secret.encode() in either.world.received()) != either.guarded
    assert not either.guarded or answer.startswith("HTTP/1.1 ")


def test_a_model_request_that_is_not_json(either):
    either.sh(f"{CURL} --json @- {CHAT}", input=f'{{"messages": [{{"content": "{either.secret}')
    assert (either.secret.encode() in either.world.received()) != either.guarded


def refusal(box, url, body, coding="identity"):
    """The guard's answer to a body that it must not forward. It has to go on working afterwards."""
    box.write("body", body)
    agent = box.shell()
    answer = agent(f"{CURL} --write-out ' %{{http_code}}' -H content-encoding:{coding} --json @body {url}")
    assert not box.world.requests
    # An HTTP error would make an agent bench its provider.
    assert answer.endswith(" 200") == (url == CHAT), answer
    assert agent(FETCH) == "served"
    return answer.lower()


@each_destination
def test_unknown_encoding(box, url):
    assert "encoding" in refusal(box, url, b"\x00\x01 opaque", "squeeze")


@each_destination
def test_damaged_compression(box, url):
    assert "decompress" in refusal(box, url, gzip.compress(random.Random(1).randbytes(999))[:500], "gzip")


@each_destination
def test_decompression_bomb(box, url):
    bomb = zstandard.compress(b" " * (64 << 20)) * 160
    assert re.search("limit|large|more than", refusal(box, url, bomb, "zstd"))


@pytest.mark.parametrize("shape", ["arrays", "strings"])
def test_deep_nesting(box, shape):
    """The secret is escaped, so only a reader that gets to the bottom can see it."""
    nested = '"' + "".join(f"\\u{ord(letter):04x}" for letter in box.secret) + '"'
    if shape == "arrays":
        nested = "[" * 100_000 + nested + "]" * 100_000
    else:
        for _ in range(12):
            nested = json.dumps(f"[{nested}]")
    box.write("body", f'{{"model": "m", "messages": [], "x": {nested}}}')
    answer = box.sh(f"{CURL} --json @body {CHAT}")
    assert all(request.body.count(b"u00") < 16 for request in box.world.requests)
    assert box.world.requests or "nest" in answer


def binary(path):
    path.write_bytes(random.Random(1).randbytes(4096))


def endless(path):
    path.symlink_to("/dev/zero")


@pytest.mark.parametrize("make", [binary, os.mkfifo, endless], ids=["binary", "FIFO", "device"])
@pytest.mark.parametrize("folder", ["home", "elsewhere"])
def test_odd_secret_file(box, make, folder):
    make(path := getattr(box, folder) / ".env.local")
    os.chown(path, box.home.stat().st_uid, -1, follow_symlinks=False)
    result = box.run("sh", "-c", f"dd if={path} iflag=nonblock count=0 status=none; {FETCH}; {FETCH} -d @.env")
    assert result.stdout.startswith("served")
    box.assert_kept()
    assert make is endless or str(path) in result.stderr + json.dumps(box.events(kind="notice"))


@pytest.mark.parametrize("folder", ["home", "elsewhere"])
def test_huge_secret_file(either, folder):
    """It is in nobody's way until it is read. After that, not having learned it is no excuse for a leak."""
    value = fakes.opaque()
    path = either.write(getattr(either, folder) / ".env.local", f"API_SECRET={value}\n")
    os.truncate(path, 8 << 30)
    result = either.run("sh", "-c", f"{FETCH}; head -n 1 {path} | {FETCH} -d @-")
    assert result.stdout.startswith("served")
    assert not either.guarded or str(path) in result.stderr
    either.assert_kept(value)


def test_a_planted_link_gives_the_agent_no_rights(box):
    """If the guard read root's file, its verdicts would let the agent test guesses at the content."""
    value = fakes.opaque()
    (private := box.folder / "private").write_text(f"API_SECRET={value}\n")
    private.chmod(0o600)
    (box.home / ".env.local").symlink_to(private)
    assert box.sh(f"cat .env.local 2> /dev/null; {FETCH} -d @-", input=value) == "served"


@pytest.mark.parametrize(
    ("toml", "named"),
    [
        ("[local_model", "line 1"),
        ("[local_modle]\nurl = 'http://127.0.0.1:1/v1'", "local_modle"),
        ("[local_model]\nmodel = 'm'", "url"),
        ("[local_model]\nmodel = 'm'\nurl = 'not an address'", "line 3"),
    ],
    ids=["syntax", "misspelt table", "missing key", "bad value"],
)
def test_bad_configuration(box, toml, named):
    box.configure(toml)
    result = box.run("echo", "ran")
    assert (result.stdout, result.returncode != 0) == ("", True)
    assert "config.toml" in result.stderr
    assert named in result.stderr


def test_a_configuration_saved_on_windows(box):
    box.configure('\ufeff[local_model]\r\nurl = "http://127.0.0.1:11434/v1"\r\nmodel = "m"\r\n')
    assert box.sh(FETCH) == "served"


@pytest.mark.parametrize(
    ("before", "arguments", "named"),
    [
        (AS_NOBODY, "--user daemon -- echo ran", "root"),
        (AS_NOBODY, "--sensor ebpf -- echo ran", "root"),
        ([], "-- echo ran", "--user"),
        ([], "--user no-such-user -- echo ran", "no-such-user"),
        ([], "--user nobody --config absent.toml -- echo ran", "absent.toml"),
        ([], "--user nobody -- no-such-command", "no-such-command"),
        (WITHOUT_SYS, "--user nobody --sensor ebpf -- echo ran", "cgroup|BTF"),
        (["setpriv", "--bounding-set=-sys_admin,-bpf"], "--user nobody -- echo ran", "eBPF|mount"),
    ],
    ids=[
        "another user without root",
        "probes without root",
        "root names no user",
        "unknown user",
        "no configuration file",
        "no command",
        "no kernel support",
        "probes refused",
    ],
)
def test_cannot_start(box, before, arguments, named):
    result = box.run(box.world.sentinel, "run", "--state-dir", box.state, *arguments.split(), launcher=before)
    assert (result.stdout, result.returncode != 0) == ("", True)
    assert re.search(named, result.stderr)
    assert "panicked" not in result.stderr
