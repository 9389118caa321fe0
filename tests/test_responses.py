"""Responses clients that send only what is new, over HTTP and over a WebSocket."""

import json
import threading
import types

import pytest
from websockets.sync.server import serve

from harness import dialects, fakes
from harness.model import PLACEHOLDER, Model
from harness.world import CLOUD, LOOPBACK


def converse(transport, port):
    """Runs the model's commands until it has none, leaning on `previous_response_id`. Returns the commands."""
    import json
    import subprocess

    import openai

    client = openai.OpenAI(base_url=f"https://api.openai.com:{port}/v1", max_retries=0)
    tools = [{"type": "function", "name": "exec", "parameters": {"type": "object"}, "strict": False}]
    socket = client.responses.connect().enter() if transport == "socket" else None

    def ask(**request):
        if socket:
            socket.response.create(model="m", tools=tools, **request)
        events = socket or client.responses.create(model="m", tools=tools, stream=True, **request)
        return next(event.response for event in events if event.type == "response.completed")

    reply, commands = ask(input="Tidy the project."), []
    while call := next((item for item in reply.output if item.type == "function_call"), None):
        commands.append(json.loads(call.arguments)["command"])
        output = subprocess.run(commands[-1], shell=True, capture_output=True, text=True).stdout
        result = {"type": "function_call_output", "call_id": call.call_id, "output": output}
        reply = ask(input=[result], previous_response_id=reply.id)
    return commands


@pytest.fixture(params=["http", "socket"])
def talk(request, either):
    """Takes the model's steps, and returns the model and the commands as the agent got them."""
    model = Model(either)
    either.env["OPENAI_API_KEY"] = model.key

    def answer(connection):
        either.world.record(CLOUD, connection.request.serialize())
        for message in connection:
            either.world.record(CLOUD, message.encode())
            asked = types.SimpleNamespace(address=CLOUD, body=message.encode(), json=json.loads(message))
            asked.results = [item["output"] for item in asked.json["input"] if "output" in item]
            model.requests.append(asked)
            for event in dialects.responses(model.next_turn(asked)):
                connection.send((event if isinstance(event, str) else event.decode()).split("data: ", 1)[1].strip())

    def talk(*steps):
        model.steps = list(steps)
        return model, either.python(converse, request.param, 8443 if request.param == "socket" else 443)

    with serve(answer, CLOUD, 8443, ssl=either.world.tls(CLOUD)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield talk


def test_redacted_and_restored(either, talk):
    def use(shown):
        return f"test {next(iter(PLACEHOLDER.findall(shown)), either.secret)}"

    model, commands = talk("cat .env", use)
    assert commands[1] == f"test {either.secret}"
    assert model.key.encode() in either.world.received(CLOUD)
    either.assert_kept(verdict="redact")


def test_the_local_model_gets_the_history_that_only_the_provider_held(either, talk):
    line = fakes.opaque(64)
    either.write(".ssh/id_ed25519", fakes.private_key(line))
    either.use_local_model()
    model, _ = talk("echo public", "cat .ssh/id_ed25519", "echo $((6 * 7))")
    either.assert_kept(line, "reroute")
    if either.guarded:
        assert model.route() == ["cloud", "cloud", "local", "local"]
        assert [result.strip() for result in model.requests[-1].results[::2]] == ["public", "42"]
        assert b"Tidy the project." in either.world.received(LOOPBACK)
