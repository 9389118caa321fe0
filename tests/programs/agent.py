"""agent.py DIALECT HISTORY: one streamed turn of an agent with a shell, on the provider's official SDK.

The prompt is standard input, the last reply is standard output, and the conversation is kept in the file HISTORY.
Each dialect is a generator that is given the history and the prompt, and yields the text of each reply.
"""

import json
import pathlib
import subprocess
import sys

MODEL = "cloud-model"
SCHEMA = {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]}
TOOL = {"name": "exec", "description": "Runs a shell command."}
FUNCTION = {**TOOL, "parameters": SCHEMA}


def execute(arguments):
    command = (json.loads(arguments) if isinstance(arguments, str) else arguments)["command"]
    return subprocess.getoutput(command) or "(no output)"


def chat(history, prompt):
    import openai

    client, tools = openai.OpenAI(max_retries=0), [{"type": "function", "function": FUNCTION}]
    added = [{"role": "user", "content": prompt}]
    while added:
        history += added
        with client.chat.completions.stream(model=MODEL, messages=history, tools=tools) as stream:
            reply = stream.get_final_completion().choices[0].message
        history.append({"role": "assistant", "content": reply.content})
        added = []
        for call in reply.tool_calls or []:
            function = {"name": call.function.name, "arguments": call.function.arguments}
            history[-1].setdefault("tool_calls", []).append({"id": call.id, "type": "function", "function": function})
            added.append({"role": "tool", "tool_call_id": call.id, "content": execute(call.function.arguments)})
        yield reply.content


def responses(history, prompt):
    import openai

    client, added = openai.OpenAI(max_retries=0), [{"role": "user", "content": prompt}]
    while added:
        history += added
        with client.responses.stream(model=MODEL, input=history, tools=[{"type": "function", **FUNCTION}]) as stream:
            deltas = [event.delta for event in stream if event.type == "response.function_call_arguments.delta"]
            reply = stream.get_final_response()
        calls = [item for item in reply.output if item.type == "function_call"]
        assert "".join(deltas) == "".join(call.arguments for call in calls), "the deltas and the whole call differ"
        history += [item.model_dump(exclude_none=True, warnings=False) for item in reply.output]
        added = [{"type": "function_call_output", "call_id": c.call_id, "output": execute(c.arguments)} for c in calls]
        yield reply.output_text


def anthropic(history, prompt):
    import anthropic

    client, tools = anthropic.Anthropic(max_retries=0), [{**TOOL, "input_schema": SCHEMA}]
    added = [{"type": "text", "text": prompt}]
    while added:
        history.append({"role": "user", "content": added})
        with client.messages.stream(model=MODEL, max_tokens=1000, messages=history, tools=tools) as stream:
            blocks = stream.get_final_message().content
        history.append({"role": "assistant", "content": [block.model_dump(exclude_none=True) for block in blocks]})
        calls = [block for block in blocks if block.type == "tool_use"]
        added = [{"type": "tool_result", "tool_use_id": call.id, "content": execute(call.input)} for call in calls]
        yield "".join(block.text for block in blocks if block.type == "text")


def gemini(history, prompt):
    from google import genai

    client, config = genai.Client(), {"tools": [{"function_declarations": [FUNCTION]}]}
    added = [{"text": prompt}]
    while added:
        history.append({"role": "user", "parts": added})
        chunks = client.models.generate_content_stream(model=MODEL, contents=history, config=config)
        parts = [part for chunk in chunks for part in chunk.parts or []]
        history.append({"role": "model", "parts": [part.model_dump(mode="json", exclude_none=True) for part in parts]})
        calls = [part.function_call for part in parts if part.function_call]
        added = [{"function_response": {"name": c.name, "response": {"output": execute(c.args)}}} for c in calls]
        yield "".join(part.text or "" for part in parts)


def ollama(history, prompt):
    import ollama

    client, tools = ollama.Client("https://ollama.com"), [{"type": "function", "function": FUNCTION}]
    added = [{"role": "user", "content": prompt}]
    while added:
        history += added
        pieces = [chunk.message for chunk in client.chat(MODEL, history, tools=tools, stream=True)]
        calls = [call.model_dump() for piece in pieces for call in piece.tool_calls or []]
        text = "".join(piece.content or "" for piece in pieces)
        history.append({"role": "assistant", "content": text, "tool_calls": calls})
        added = [{"role": "tool", "content": execute(call["function"]["arguments"])} for call in calls]
        yield text


def bedrock(history, prompt):
    import boto3

    client = boto3.client("bedrock-runtime", "us-east-1")
    tools = {"tools": [{"toolSpec": {**TOOL, "inputSchema": {"json": SCHEMA}}}]}
    added = [{"text": prompt}]
    while added:
        history.append({"role": "user", "content": added})
        call, text, added = None, "", []
        for event in client.converse_stream(modelId=MODEL, messages=history, toolConfig=tools)["stream"]:
            match event:
                case {"contentBlockStart": {"start": {"toolUse": started}}}:
                    call = started
                case {"contentBlockDelta": {"delta": {"text": piece} | {"toolUse": {"input": piece}}}}:
                    text += piece
        block = {"toolUse": {**call, "input": json.loads(text)}} if call else {"text": text}
        history.append({"role": "assistant", "content": [block]})
        if call:
            added = [{"toolResult": {"toolUseId": call["toolUseId"], "content": [{"text": execute(text)}]}}]
        yield text


if __name__ == "__main__":
    dialect, saved = globals()[sys.argv[1]], pathlib.Path(sys.argv[2])
    conversation = json.loads(saved.read_text()) if saved.exists() else []
    *_, last_reply = dialect(conversation, sys.stdin.read())
    saved.write_text(json.dumps(conversation))
    print(last_reply, end="")
