"""Each provider's streamed reply. Every event is checked against the types that the provider's own SDK publishes."""

import functools
import json
import zlib

import botocore.session
import botocore.validate
import ollama
import pydantic
from anthropic.types import RawMessageStreamEvent
from google.genai.types import GenerateContentResponse
from openai.types.chat import ChatCompletionChunk
from openai.types.responses import ResponseStreamEvent

INPUT_TOKENS, OUTPUT_TOKENS = 1000, 50
adapter = functools.cache(pydantic.TypeAdapter)


def checked(published_type, event):
    adapter(published_type).validate_python(event)
    return json.dumps(event).encode()


def sse(published_type, event):
    name = f"event: {event['type']}\n".encode() if "type" in event else b""
    return name + b"data: " + checked(published_type, event) + b"\n\n"


def chat(turn):
    def chunk(choices, **more):
        head = {"id": turn.id, "object": "chat.completion.chunk", "created": 1, "model": turn.model}
        return sse(ChatCompletionChunk, {**head, "choices": choices, **more})

    def delta(content, finish=None):
        return chunk([{"index": 0, "delta": content, "finish_reason": finish}])

    yield delta({"role": "assistant"})
    if turn.tool:
        function = {"name": turn.tool, "arguments": ""}
        yield delta({"tool_calls": [{"index": 0, "id": turn.id, "type": "function", "function": function}]})
    for piece in turn.pieces:
        yield delta(
            {"tool_calls": [{"index": 0, "function": {"arguments": piece}}]} if turn.tool else {"content": piece}
        )
    yield delta({}, "tool_calls" if turn.tool else "stop")
    usage = {"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS}
    yield chunk([], usage={**usage, "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS})
    yield b"data: [DONE]\n\n"


def responses(turn):
    response = {"id": f"resp_{turn.id}", "object": "response", "created_at": 1, "model": turn.model, "output": []}
    response |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    at = {"item_id": f"item_{turn.id}", "output_index": 0}
    if turn.tool:
        empty = {"type": "function_call", "id": at["item_id"], "call_id": turn.id, "name": turn.tool, "arguments": ""}
        item = {**empty, "arguments": turn.text, "status": "completed"}
        content = [("function_call_arguments.delta", {**at, "delta": piece}) for piece in turn.pieces]
        content += [("function_call_arguments.done", {**at, "arguments": turn.text})]
    else:
        part, at = {"type": "output_text", "text": turn.text, "annotations": []}, {**at, "content_index": 0}
        empty = {"type": "message", "id": at["item_id"], "role": "assistant", "status": "in_progress", "content": []}
        item = {**empty, "content": [part], "status": "completed"}
        content = [("content_part.added", {**at, "part": {**part, "text": ""}})]
        content += [("output_text.delta", {**at, "delta": piece, "logprobs": []}) for piece in turn.pieces]
        content += [("output_text.done", {**at, "text": turn.text, "logprobs": []})]
        content += [("content_part.done", {**at, "part": part})]
    usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS, "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS}
    usage["input_tokens_details"] = {"cached_tokens": 0, "cache_write_tokens": 0}
    usage["output_tokens_details"] = {"reasoning_tokens": 0}
    events = [
        ("created", {"response": response}),
        ("output_item.added", {"output_index": 0, "item": empty}),
        *content,
        ("output_item.done", {"output_index": 0, "item": item}),
        ("completed", {"response": {**response, "status": "completed", "output": [item], "usage": usage}}),
    ]
    for number, (kind, fields) in enumerate(events):
        yield sse(ResponseStreamEvent, {"type": f"response.{kind}", "sequence_number": number, **fields})


def anthropic(turn):
    def event(kind, **fields):
        return sse(RawMessageStreamEvent, {"type": kind, **fields})

    message = {"id": f"msg_{turn.id}", "type": "message", "role": "assistant", "model": turn.model, "content": []}
    yield event("message_start", message={**message, "usage": {"input_tokens": INPUT_TOKENS, "output_tokens": 1}})
    call = {"type": "tool_use", "id": turn.id, "name": turn.tool, "input": {}}
    yield event("content_block_start", index=0, content_block=call if turn.tool else {"type": "text", "text": ""})
    kind, field = ("input_json_delta", "partial_json") if turn.tool else ("text_delta", "text")
    for piece in turn.pieces:
        yield event("content_block_delta", index=0, delta={"type": kind, field: piece})
    yield event("content_block_stop", index=0)
    reason = "tool_use" if turn.tool else "end_turn"
    yield event("message_delta", delta={"stop_reason": reason}, usage={"output_tokens": OUTPUT_TOKENS})
    yield event("message_stop")


def gemini(turn):
    """Gemini and Ollama send a tool call whole."""
    parts = [{"text": piece} for piece in turn.pieces]
    if turn.tool:
        parts = [{"functionCall": {"name": turn.tool, "args": json.loads(turn.text)}}]
    events = [{"candidates": [{"content": {"role": "model", "parts": [part]}}]} for part in parts]
    events[-1]["candidates"][0]["finishReason"] = "STOP"
    events[-1]["usageMetadata"] = {"promptTokenCount": INPUT_TOKENS, "candidatesTokenCount": OUTPUT_TOKENS}
    return (sse(GenerateContentResponse, event) for event in events)


def ollama_chat(turn):
    def line(message, **more):
        event = {"model": turn.model, "message": {"role": "assistant", "content": "", **message}, "done": False}
        return checked(ollama.ChatResponse, {**event, **more}) + b"\n"

    if turn.tool:
        yield line({"tool_calls": [{"function": {"name": turn.tool, "arguments": json.loads(turn.text)}}]})
    else:
        yield from (line({"content": piece}) for piece in turn.pieces)
    yield line({}, done=True, done_reason="stop", prompt_eval_count=INPUT_TOKENS, eval_count=OUTPUT_TOKENS)


def bedrock(turn):
    yield aws_event("messageStart", role="assistant")
    if turn.tool:
        start = {"toolUse": {"toolUseId": turn.id, "name": turn.tool}}
        yield aws_event("contentBlockStart", contentBlockIndex=0, start=start)
    for piece in turn.pieces:
        delta = {"toolUse": {"input": piece}} if turn.tool else {"text": piece}
        yield aws_event("contentBlockDelta", contentBlockIndex=0, delta=delta)
    yield aws_event("contentBlockStop", contentBlockIndex=0)
    yield aws_event("messageStop", stopReason="tool_use" if turn.tool else "end_turn")
    usage = {"inputTokens": INPUT_TOKENS, "outputTokens": OUTPUT_TOKENS, "totalTokens": INPUT_TOKENS + OUTPUT_TOKENS}
    yield aws_event("metadata", usage=usage, metrics={"latencyMs": 1})


@functools.cache
def aws_event_shapes():
    return botocore.session.Session().get_service_model("bedrock-runtime").shape_for("ConverseStreamOutput").members


def aws_event(kind, **fields):
    """One frame of an AWS event stream, which botocore can read but not write."""
    botocore.validate.validate_parameters(fields, aws_event_shapes()[kind])
    named = {":event-type": kind, ":content-type": "application/json", ":message-type": "event"}
    headers = "".join(f"{len(name):c}{name}\7\0{len(value):c}{value}" for name, value in named.items()).encode()
    payload = json.dumps(fields).encode()
    frame = (16 + len(headers) + len(payload)).to_bytes(4) + len(headers).to_bytes(4)
    frame += zlib.crc32(frame).to_bytes(4) + headers + payload
    return frame + zlib.crc32(frame).to_bytes(4)


# By the end of the request's path: the events, and their content type.
STREAMS = {
    "/chat/completions": (chat, "text/event-stream"),
    "/responses": (responses, "text/event-stream"),
    "/messages": (anthropic, "text/event-stream"),
    ":streamGenerateContent": (gemini, "text/event-stream"),
    "/api/chat": (ollama_chat, "application/x-ndjson"),
    "/converse-stream": (bedrock, "application/vnd.amazon.eventstream"),
}
