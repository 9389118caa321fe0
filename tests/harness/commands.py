"""A quick agent that runs given commands and shows each output to a model."""

import json

from .box import NODE

NODE_AGENT = """
const {execSync} = require("node:child_process");
const messages = [];
for (const command of JSON.parse(process.argv[1])) {
  messages.push({role: "tool", tool_call_id: "c", content: execSync(`(${command}) 2>&1 || true`).toString()});
}
fetch("https://api.openai.com/v1/chat/completions", {method: "POST", body: JSON.stringify({model: "m", messages})})
  .then(reply => reply.text()).then(() => console.log(JSON.stringify(messages.map(message => message.content))));
"""


def agent(commands, through):
    import json
    import os
    import pathlib
    import pty
    import subprocess
    import tempfile
    import urllib.request

    def terminal(command):
        ours, theirs = pty.openpty()
        subprocess.run(command, shell=True, stdin=theirs, stdout=theirs, stderr=theirs)
        return os.read(ours, 1 << 16)

    def file(command):
        with tempfile.TemporaryFile() as output:
            subprocess.run(command, shell=True, stdout=output, stderr=output)
            output.seek(0)
            return output.read()

    def pipe(command, shell="/bin/sh"):
        return subprocess.run([shell, "-c", command], stdout=subprocess.PIPE, stderr=subprocess.STDOUT).stdout

    run = {"terminal": terminal, "file": file, "pipe": pipe, "bash": lambda command: pipe(command, "/bin/bash")}[
        through
    ]
    messages = []
    for command in commands:
        if command.startswith("read:"):
            output = pathlib.Path(command.removeprefix("read:")).read_bytes()
        elif command.startswith("write:"):
            name, text = command.removeprefix("write:").split("=", 1)
            with open(name, "w") as written:
                written.write(text)
            output = b"written"
        else:
            output = run(command)
        messages.append({"role": "tool", "tool_call_id": "c", "content": output.decode(errors="replace")})
        body = json.dumps({"model": "m", "messages": messages}).encode()
        urllib.request.urlopen("https://api.openai.com/v1/chat/completions", body).read()
    return [message["content"] for message in messages]


def run_commands(box, *commands, through="pipe"):
    """Returns what each command printed, and what the model was shown of it.

    `read:FILE` and `write:FILE=TEXT` are done by the agent itself.
    """
    if through == "node":
        printed = json.loads(box.run(f"{NODE}/node", "-e", NODE_AGENT, json.dumps(commands)).stdout)
    else:
        printed = box.python(agent, commands, through)
    last = [request for request in box.world.requests if request.path.endswith("/chat/completions")][-1]
    return printed, [message["content"] for message in json.loads(last.body)["messages"]]
