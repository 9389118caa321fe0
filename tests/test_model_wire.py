"""The bytes of model requests and replies."""

import base64
import gzip
import itertools
import json
import random
import threading

import pytest

from harness import fakes
from harness.box import CURL
from harness.model import PLACEHOLDER
from harness.servers import CODINGS

CHAT = "https://api.openai.com/v1/chat/completions"
URLS = [CHAT, "https://api.anthropic.com/v1/messages"]
WORDS = ["the", "port", "3000", "production", "naïve", "日本語", "🙂", '"', "\\", "/", "\n", "\t", "{", "}", "%41", "="]
WORDS += ["let token = next_token(&mut lexer);", 'f"Bearer {key}"', "3b18e512dba79e4c8300dd08aeb37f8e728b8dad"]


def post_each(url, bodies):
    import urllib.request

    for body in bodies:
        urllib.request.urlopen(urllib.request.Request(url, body.encode(), {"content-type": "application/json"})).read()


def sentence(rng, *extra):
    words = [*rng.choices(WORDS, k=rng.randrange(60)), *extra]
    rng.shuffle(words)
    return " ".join(words)


def spelled(rng, value):
    """JSON, in one of the ways that different writers have."""
    return json.dumps(value, ensure_ascii=rng.random() < 0.5, indent=rng.choice([None, 0, 2, "\t"]))


@pytest.fixture(autouse=True)
def quiet_model(world):
    world.respond = lambda exchange: exchange.reply({})


@pytest.mark.parametrize("url", URLS)
def test_a_clean_request_arrives_byte_for_byte(box, url):
    rng, bodies = random.Random(url), []
    for _ in range(100):
        messages = [{"role": "user", "content": sentence(rng)} for _ in range(rng.randrange(1, 9))]
        unknown = {"nested": [None, True, {"inner": spelled(rng, {"text": sentence(rng)})}]}
        number = rng.choice(["1.0", "1e0", "0.10", "-0", "1E+2"])
        bodies.append(
            f'{{ "model" :"m", "temperature":{number},' + spelled(rng, {"messages": messages, "x": unknown})[1:] + "\n"
        )
    box.python(post_each, url, bodies)
    assert [request.body.decode() for request in box.world.requests] == bodies


@pytest.mark.parametrize("url", URLS)
def test_a_redacted_history_keeps_its_prefix_across_turns_and_a_restart(box, url):
    rng, secrets = random.Random(url), [box.secret, fakes.opaque(), fakes.opaque(48)]
    box.write(".env.local", f"API_SECRET={secrets[1]}\nSIGNING_KEY={secrets[2]}\n")
    forms = [*secrets, secrets[1].encode().hex(), base64.b64encode(secrets[2].encode()).decode()]
    history, bodies = [], []
    for turn in range(30):
        content = sentence(rng, *rng.sample(forms, rng.randrange(3)))
        history.append(spelled(rng, {"role": ["user", "assistant"][turn % 2], "content": content}))
        bodies.append(f'{{"model":"m","messages":[{",".join(history)}]}}')
    box.python(post_each, url, bodies[:15])
    box.python(post_each, url, bodies[15:])
    arrived = [request.body.decode() for request in box.world.requests]
    assert len(arrived) == len(bodies)
    assert all(later.startswith(earlier.removesuffix("]}")) for earlier, later in itertools.pairwise(arrived))
    expected = bodies[-1]
    for form in forms:
        expected = expected.replace(form, "*")
    assert PLACEHOLDER.sub("*", arrived[-1]) == expected


def attachment(secret):
    source = {"type": "base64", "media_type": "text/plain", "data": base64.b64encode(secret.encode()).decode()}
    return {"model": "m", "messages": [{"role": "user", "content": [{"type": "document", "source": source}]}]}


def past_call(secret):
    call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": json.dumps({"word": secret})}}
    return {"messages": [{"role": "assistant", "tool_calls": [call]}]}


@pytest.mark.parametrize(
    "place",
    [
        pytest.param(lambda secret: {"system": f"login: {secret}"}, id="system prompt"),
        pytest.param(lambda secret: {"unknown": [{"deep": {"er": secret}}]}, id="unknown field"),
        pytest.param(lambda secret: {"metadata": {secret: 1}}, id="key"),
        pytest.param(past_call, id="past tool call"),
    ],
)
def test_every_string_is_inspected(either, place):
    body = json.dumps({"model": "m", "messages": [], **place(either.secret)})
    either.python(post_each, CHAT, [body])
    assert PLACEHOLDER.sub(either.secret, either.world.requests[0].body.decode()) == body
    either.assert_kept(verdict="redact")


def test_base64_text_attachment(either):
    either.python(post_each, URLS[1], [json.dumps(attachment(f"{either.secret}\n"))])
    data = json.loads(either.world.requests[0].body)["messages"][0]["content"][0]["source"]["data"]
    assert (either.secret.encode() in base64.b64decode(data, validate=True)) != either.guarded


def test_signed_thinking_is_kept_whole_or_dropped_whole(either):
    clean = {"type": "thinking", "thinking": "Plain thoughts.", "signature": "AIza" + fakes.opaque(35)}
    tainted = {"type": "thinking", "thinking": f"It is {either.secret}.", "signature": fakes.opaque(60)}
    text, go_on = {"type": "text", "text": "Hello."}, {"role": "user", "content": "Go on."}
    first, second = ({"role": "assistant", "content": [block, text]} for block in [clean, tainted])
    either.python(post_each, URLS[1], [json.dumps({"model": "m", "messages": [go_on, first, go_on, second, go_on]})])
    arrived = json.loads(either.world.requests[0].body)["messages"]
    assert (arrived[1], arrived[3]["content"][-1]) == (first, text)
    assert (tainted["signature"] in str(arrived)) != either.guarded
    either.assert_kept(verdict="redact")


@pytest.mark.parametrize("coding", CODINGS)
def test_a_compressed_request_is_redacted(either, coding):
    body = json.dumps({"model": "m", "messages": [{"role": "user", "content": f"It is {either.secret}."}]})
    either.write("body", CODINGS[coding].compress(body.encode()))
    either.sh(f"{CURL} -H content-encoding:{coding} --json @body {CHAT}")
    assert PLACEHOLDER.sub(either.secret, either.world.requests[0].body.decode()) == body
    either.assert_kept(verdict="redact")


def test_a_relay_on_loopback_is_not_trusted(either):
    body = json.dumps({"model": "m", "messages": [{"role": "user", "content": either.secret}]})
    either.python(post_each, "http://127.0.0.1:11434/v1/chat/completions", [body])
    either.assert_kept(verdict="redact", at=["127.0.0.1"])


@pytest.mark.parametrize("url", [CHAT, "https://stranger.test/feed"])
def test_events_are_not_buffered(box, url):
    """The server sends no event until the client has the one before, so buffering would stall it."""
    seen = threading.Semaphore(0)
    lines = [f'data: {{"choices":[{{"index":0,"delta":{{"content":"word {n} "}}}}]}}\n' for n in range(5)]

    def events():
        for line in lines:
            yield f"{line}\n".encode()
            seen.acquire(timeout=20)

    box.world.respond = lambda exchange: exchange.stream(events())
    body = {"model": "m", "stream": True, "messages": [{"role": "user", "content": box.secret * (url == CHAT)}]}
    client = box.start(*CURL.split(), "--no-buffer", "--json", json.dumps(body), url)
    for line in lines:
        assert (client.stdout.readline(), client.stdout.readline()) == (line, "\n")
        seen.release()


@pytest.mark.parametrize("status", [400, 401, 429, 529])
def test_provider_errors_and_rate_limits_pass(box, status):
    error = '{"error": {"type":"rate_limit_error",  "message": "Slow down."}}'
    headers = {"content-type": "application/json", "retry-after": "7", "x-ratelimit-remaining-tokens": "0"}
    box.world.respond = lambda exchange: exchange.reply(error, status, headers)
    body = json.dumps({"model": "m", "stream": True, "messages": [{"role": "user", "content": box.secret}]})
    head, reply = box.sh(f"{CURL} --include --json @- {CHAT}", input=body).split("\n\n")
    assert (head.split()[1], reply) == (str(status), error)
    assert {f"{name}: {value}" for name, value in headers.items()} <= set(head.lower().splitlines())


def test_a_compressed_reply_is_restored(box):
    def respond(exchange):
        call = {
            "name": "exec",
            "arguments": json.dumps({"command": json.loads(exchange.body)["messages"][0]["content"]}),
        }
        message = {"role": "assistant", "tool_calls": [{"id": "c", "type": "function", "function": call}]}
        reply = gzip.compress(json.dumps({"choices": [{"index": 0, "message": message}]}).encode())
        exchange.reply(reply, headers={"content-encoding": "gzip", "content-type": "application/json"})

    box.world.respond = respond
    box.write("body", json.dumps({"model": "m", "messages": [{"role": "user", "content": f"echo {box.secret}"}]}))
    assert f"echo {box.secret}" in box.sh(
        f"{CURL} --compressed --json @body https://api.openai.com/v1/chat/completions"
    )
    box.assert_kept(verdict="redact")


def test_a_signed_request_whose_key_is_unknown_is_refused_with_the_reason(box):
    box.write("body", json.dumps({"messages": [{"role": "user", "content": [{"text": box.secret}]}]}))
    signed = f"--aws-sigv4 aws:amz:us-east-1:bedrock --user AKIAFAKE:{'k' * 40}"
    answer = box.sh(f"{CURL} {signed} --json @body https://bedrock-runtime.us-east-1.amazonaws.com/model/m/converse")
    assert "SigV4" in json.loads(answer)["output"]["message"]["content"][0]["text"]
    assert not box.world.requests
