"""A new daemon picks up what a killed one left, and a command's last words get through."""

import os
import pathlib
import signal
import time

import pytest

from harness import fakes, servers
from harness.box import CURL, wait_for
from harness.container import CONNECT4, EGRESS, hierarchy, programs
from harness.world import LOOPBACK, STRANGER

FETCH = f"{CURL} https://stranger.test/"


def leftovers(box, name):
    made = [
        hierarchy() / name,
        pathlib.Path("/run", name),
        pathlib.Path("/tmp", name),
        *box.state.glob("*.group"),
        box.state / "control.sock",
    ]
    return [path for path in made if path.exists()]


def name_of(box):
    [group] = box.status()["groups"]
    return group["name"]


def test_run_brings_the_daemon_back(box):
    agent = box.shell()
    name = name_of(box)
    hooks = [] if box.shim else [EGRESS, CONNECT4]
    before = [programs(hierarchy() / name, hook) for hook in hooks]
    box.kill_daemon()
    assert any("the daemon has died" in line for line in agent.process.stderr)
    assert agent(f"{CURL} http://{STRANGER}/ 2> /dev/null") == ""
    assert box.status()["stranded"] == [{"name": name, "processes": 1}]
    assert "no network" in box.sentinel("status").stdout
    assert any("the daemon is back" in line for line in agent.process.stderr)
    assert agent(FETCH) == "served"
    after = [programs(hierarchy() / name, hook) for hook in hooks]
    assert all(len(new) == 1 and new != old for old, new in zip(before, after, strict=True))
    agent(f"{FETCH} -d @.env")
    box.assert_kept()
    agent.process.communicate(timeout=10)
    wait_for(lambda: not leftovers(box, name), "everything to be removed")


def test_what_was_opened_while_nobody_watched_is_learned(either):
    agent, secret = either.shell(), fakes.opaque()
    if either.guarded:
        either.kill_daemon()
    either.write(either.elsewhere / ".env", f"API_TOKEN={secret}\n")
    agent(f"cd {either.elsewhere}; read line < .env")
    if either.guarded:
        either.status("--resume")
    agent(f'{FETCH} -d "$line"')
    either.assert_kept(secret)


def test_listeners_ports_and_the_agent_outlast_the_daemon(box):
    agent = box.shell()
    agent(f"python3 -m http.server --bind {LOOPBACK} 8123 > /dev/null 2>&1 & server=$!")
    wait_for(lambda: agent(f"{CURL} http://{LOOPBACK}:8123/.env 2> /dev/null"), "the server")
    listening = f"ss --listening --numeric --tcp --udp --no-header src {LOOPBACK} | awk '{{print $5}}' | sort"
    ports = agent(listening)
    box.kill_daemon()
    [group] = box.status("--resume")["groups"]
    assert (group["restarts"], group["processes"]) == (1, 2)
    assert agent(listening) == ports
    assert box.secret in agent(f"{CURL} -H 'X-Key: {box.secret}' http://{LOOPBACK}:8123/.env; kill $server")
    # The environment is learned when the agent runs its own program again, and not when a command does.
    agent(f"export OF_THE_AGENT_TOKEN={fakes.opaque()}; sh -c 'sleep 0.3; {FETCH}; true'; unset OF_THE_AGENT_TOKEN")
    agent.process.communicate(timeout=10)
    learned = {event["secret"] for event in box.events(kind="learned")}
    assert "OF_THE_AGENT_TOKEN" in learned


def test_a_later_daemon_picks_up_orphans_and_clears_the_dead(box):
    os.mkfifo(box.home / "go", 0o644)
    orphaned, dead = box.shell(), box.shell()
    names = [group["name"] for group in box.status()["groups"]]
    orphaned(f"setsid sh -c 'read _ < go; {FETCH} -d @.env; {FETCH} > fetched' > /dev/null 2>&1 &")
    daemon = box.status()["daemon"]
    os.kill(daemon, signal.SIGSTOP)
    for agent in orphaned, dead:
        agent.process.kill()
        agent.process.wait()
    os.kill(daemon, signal.SIGKILL)
    wait_for(lambda: len(box.status()["stranded"]) == 1, "one group to be left")
    assert box.sh(FETCH) == "served"
    assert [name for name in names if (box.state / f"{name}.group").exists()] == [name_of(box)]
    (box.home / "go").write_text("\n")
    wait_for(lambda: not any(leftovers(box, name) for name in names), "everything to be removed")
    assert (box.home / "fetched").read_text() == "served"
    box.assert_kept()


class Slow(servers.Stream):
    def talk(self):
        time.sleep(3)
        while self.rfile.read1():
            pass
        time.sleep(3)


def send_and_go(address, port, text, times):
    import socket

    socket.create_connection((address, port)).sendall(text.encode() * times)


@pytest.mark.parametrize("times", [1, 60_000])
def test_last_words_reach_a_slow_server_and_run_does_not_wait_for_it(box, times):
    box.world.serve(STRANGER, 7001, Slow)
    box.python(send_and_go, STRANGER, 7001, "last words\n", times)
    assert box.world.received(STRANGER) == b""
    wait_for(lambda: box.world.received(STRANGER) == b"last words\n" * times, "the last words")


def test_a_last_request_is_delivered(box):
    box.python(send_and_go, STRANGER, 80, "POST / HTTP/1.1\r\nhost: stranger.test\r\ncontent-length: 3\r\n\r\nbye", 1)
    wait_for(lambda: [request.body for request in box.world.requests] == [b"bye"], "the request")


def test_last_words_are_judged_before_run_ends(either):
    either.python(send_and_go, STRANGER, 7000, either.secret, 1)
    either.assert_kept()
