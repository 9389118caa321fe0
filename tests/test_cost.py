"""The ledger, spending caps and routing by cost."""

import json

import pytest

from harness.box import CURL
from harness.world import CLOUD, LOOPBACK

PRICE = '[[price]]\nmodel = "big"\ninput = 2\noutput = 10\n'
USAGE = {"prompt_tokens": 100_000, "completion_tokens": 10_000}


@pytest.fixture
def ask(box):
    """Asks for each prompt in turn, and returns the answers. Each costs $0.30 at the provider."""

    def respond(exchange):
        model = json.loads(exchange.body)["model"]
        choice = {"index": 0, "message": {"role": "assistant", "content": model}, "finish_reason": "stop"}
        exchange.reply({"id": "1", "object": "chat.completion", "model": model, "choices": [choice], "usage": USAGE})

    def ask(*prompts):
        bodies = [json.dumps({"model": "big", "messages": [{"role": "user", "content": text}]}) for text in prompts]
        script = "\n".join(
            f"{CURL} --json '{body}' https://api.openai.com/v1/chat/completions; echo" for body in bodies
        )
        return [json.loads(line)["choices"][0]["message"]["content"] for line in box.sh(script).splitlines() if line]

    box.world.respond = respond
    return ask


def test_tokens_and_cost_are_summed_by_provider_model_and_conversation(box, ask):
    box.configure(PRICE)
    assert ask("one", "one", "two") == ["big"] * 3
    rows = [json.loads(line) for line in box.sentinel("usage", "--json").stdout.splitlines()]
    totals = sorted((row["provider"], row["model"], row["calls"], row["input"], row["cost"]) for row in rows)
    assert totals == [("api.openai.com", "big", 1, 100_000, 0.3), ("api.openai.com", "big", 2, 200_000, 0.6)]
    assert "$0.90" in box.sentinel("usage", "--by", "model").stdout


@pytest.mark.parametrize("period", ["daily", "monthly"])
def test_a_cap_blocks_across_restarts(box, ask, period):
    box.configure(f'{PRICE}[budget]\n{period} = 0.5\naction = "block"\n')
    assert ask("a", "b") == ["big", "big"]
    assert "$0.50" in ask("c")[0]
    assert len(box.world.requests) == 2


def test_a_cap_warns_or_goes_local(box, ask):
    box.use_local_model(more=f'{PRICE}[budget]\ndaily = 0.2\naction = "warn"\n')
    assert ask("a", "b") == ["big", "big"]
    assert any("$0.20" in event["reason"] for event in box.events(kind="notice"))
    box.use_local_model(more=f'{PRICE}[budget]\ndaily = 0.2\naction = "local"\n')
    assert ask("c") == ["local-model"]


def test_routes_apply_in_order_and_after_privacy(box, ask):
    routes = '[[route]]\nkeywords = ["weather"]\nto = "local"\n'
    routes += '[[route]]\nmodel = "big"\nmax_message_chars = 60\nto = "small"\n'
    box.use_local_model(more=routes)
    assert ask("weather today", "short", "long " * 20, box.secret) == ["local-model", "small", "big", "local-model"]
    assert box.secret.encode() in box.world.received(LOOPBACK) and box.secret.encode() not in box.world.received(CLOUD)
