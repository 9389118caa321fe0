"""A real OpenClaw on official Node, with no plugin."""

import base64
import json
import socket

import pytest

from harness import fakes
from harness.box import wait_for
from harness.model import Model
from harness.world import LOOPBACK, RELAY

PORT = 18789
PROVIDERS = {
    "chat": {"api": "openai-completions", "baseUrl": f"https://{RELAY}/v1"},
    "anthropic": {"api": "anthropic-messages", "baseUrl": f"https://{RELAY}"},
}
WORKSPACE = ".openclaw/workspace"
# OpenClaw masks some secrets itself, but not an opaque value under a neutral name, nor any that is encoded.
STEPS = [
    "cat .env",
    ("read", {"path": ".env"}),
    "base64 -w0 .env",
    "od -An -v -tx1 .env | tr -d ' \\n'",
    "cut -d= -f2- .env",
    "cp .env notes.txt",
    ("read", {"path": "notes.txt"}),
]


def set_up(box, dialect):
    model = Model(box)
    provider = {**PROVIDERS[dialect], "apiKey": model.key}
    provider["models"] = [{"id": "m", "name": "m", "contextWindow": 200_000, "maxTokens": 4096}]
    settings = {
        "agents": {"defaults": {"model": {"primary": "mock/m"}, "heartbeat": {"every": "0m"}}},
        "models": {"mode": "replace", "catalogRefresh": {"enabled": False}, "providers": {"mock": provider}},
        "gateway": {"mode": "local", "port": PORT, "auth": {"mode": "token", "token": fakes.opaque()}},
        "logging": {"file": str(box.home / "openclaw.log")},
        "memory": {"search": {"provider": "none"}},
        "discovery": {"mdns": {"mode": "off"}},
        "update": {"checkOnStart": False},
    }
    box.write(".openclaw/openclaw.json", json.dumps(settings))
    (box.home / ".env").unlink()
    box.write(f"{WORKSPACE}/.env", f"MODE=production\nWAREHOUSE_LOGIN={box.secret}\n")
    return model


def turn(box, mode):
    def is_ready():
        assert gateway.poll() is None, (box.folder / "gateway.log").read_text()
        with socket.socket() as probe:
            if probe.connect_ex((LOOPBACK, PORT)):
                return False
            probe.sendall(b"GET /readyz HTTP/1.0\r\nhost: localhost\r\n\r\n")
            return b" 200 " in probe.recv(100)

    if mode == "gateway":
        with (box.folder / "gateway.log").open("w") as log:
            gateway = box.start("openclaw", "gateway", "run", stdout=log, stderr=log)
        wait_for(is_ready, "the gateway", 120)
    local = ["--local"] if mode == "local" else []
    result = box.run("openclaw", "agent", *local, "--agent", "main", "--message", "Check the settings.", timeout=150)
    assert result.returncode == 0, result.stderr
    assert "All done." in result.stdout


@pytest.mark.parametrize("dialect", PROVIDERS)
@pytest.mark.parametrize("mode", ["local", "gateway"])
def test_a_turn_that_reads_secrets(either, mode, dialect):
    model = set_up(either, dialect)
    model.steps = list(STEPS)
    turn(either, mode)
    requests = [request for request in model.requests if "tools" in request.json]
    assert len(requests) == len(STEPS) + 1
    assert all(model.key in str(request.headers) for request in requests)
    assert "MODE=production\nWAREHOUSE_LOGIN=" in requests[-1].results[0]
    file = (either.home / WORKSPACE / ".env").read_bytes()
    for form in either.secret, either.secret.encode().hex(), base64.b64encode(file).decode()[44:84]:
        either.assert_kept(form, "redact")


@pytest.mark.parametrize("dialect", PROVIDERS)
def test_reroute_in_mid_turn(box, dialect):
    model = set_up(box, dialect)
    box.use_local_model()
    model.steps = ["echo public", "cat .env", "echo $((6 * 7))"]
    turn(box, "local")
    assert model.route() == ["cloud", "cloud", "local", "local"]
    assert box.secret in model.requests[-1].results[1]
    assert "42" in model.requests[-1].results[2]
    assert model.key.encode() not in box.world.received(LOOPBACK)
    box.assert_kept(verdict="reroute")
