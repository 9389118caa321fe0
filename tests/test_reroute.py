"""With a local model configured, a conversation that turns private carries on there."""

import json

import pytest

from harness import fakes
from harness.model import Model, Say
from harness.world import CLOUD, LOOPBACK

DIALECTS = ["chat", "responses", "anthropic", "gemini"]
READ_KEY = "cat .ssh/id_ed25519"
REMARK = "That key opens the northern warehouse, and it should be replaced before the spring audit."


def private_setting(box, **local_model):
    """Returns the model, and a line of the private key that it may ask for."""
    line = fakes.opaque(64)
    box.write(".ssh/id_ed25519", fakes.private_key(line))
    box.use_local_model(**local_model)
    return Model(box), line


@pytest.mark.parametrize("dialect", DIALECTS)
def test_goes_local_in_mid_turn_and_stays_until_released(either, dialect):
    model, line = private_setting(either)
    assert model.converse(dialect, "echo public", READ_KEY, "echo $((6 * 7))", Say(REMARK)) == REMARK
    either.assert_kept(line, "reroute")
    if not either.guarded:
        return
    assert model.route() == ["cloud", "cloud", "local", "local"]
    assert model.requests[-1].json["model"] == "local-model"
    assert model.requests[-1].results == ["public", (either.home / ".ssh/id_ed25519").read_text().strip(), "42"]
    assert model.key.encode() not in either.world.received(LOOPBACK)

    # Each turn is a run of its own, so the daemon restarts between them.
    assert model.converse(dialect, prompt="Carry on.") == "All done."
    assert model.route()[4:] == ["local"]

    [listed] = either.sentinel("release").stdout.splitlines()
    released = either.sentinel("release", listed.split()[0])
    assert released.returncode == 0, released.stderr
    assert model.converse(dialect, prompt="Now something else.") == "All done."
    assert model.route()[5:] == ["cloud"]
    assert b"Now something else." in model.requests[-1].body
    assert b"northern warehouse" not in either.world.received(CLOUD)
    either.assert_kept(line, "reroute")


@pytest.mark.parametrize("dialect", DIALECTS)
def test_with_the_local_model_down_the_agent_is_told_and_the_cloud_is_not(box, dialect):
    model, line = private_setting(box, port=11435)
    assert "local model" in model.converse(dialect, READ_KEY)
    assert model.route() == ["cloud"]
    assert line.encode() not in box.world.received()


@pytest.mark.parametrize("dialect", ["ollama", "bedrock"])
def test_a_dialect_that_is_not_translated_still_keeps_the_secret(either, dialect):
    model, line = private_setting(either)
    assert model.converse(dialect, READ_KEY)
    assert (line.encode() in either.world.received()) != either.guarded


def test_another_conversation_stays_in_the_cloud(box):
    model, _ = private_setting(box)
    model.converse("chat", READ_KEY)
    model.converse("chat", "echo public", prompt="What is the weather?", history="other.json")
    assert model.route() == ["cloud", "local", "cloud", "cloud"]


def test_what_the_local_model_wrote_is_private_too(either):
    model, _ = private_setting(either)
    model.converse("chat", READ_KEY, f"echo '{REMARK}' > MEMORY.md")
    model.converse("chat", "cat MEMORY.md", prompt="What do you remember?", history="other.json")
    embedding = json.dumps({"model": "m", "input": f"Notes: {REMARK}"})
    either.sh("curl --silent --json @- https://api.openai.com/v1/embeddings", input=embedding)
    either.assert_kept(REMARK, "reroute")
