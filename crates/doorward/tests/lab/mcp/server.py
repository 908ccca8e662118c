"""An MCP server for the tests, of both generations. It notes each line that it gets in heard.log.

Files in its folder steer it: `changed` alters a tool, a prompt, a template and its instructions.
An argument `raw` is printed as it is, in Latin-1, with the call's id for `$ID`.
"""

import json
import os
import subprocess
import sys
import threading

writing, released, answers = threading.Lock(), threading.Event(), {}


def say(**message):
    with writing:
        print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def words():
    return "now says something else" if os.path.exists("changed") else "as reviewed"


def tool(name, description="", **hints):
    schema = {"type": "object", "properties": {"to": {"type": "string", "x-mcp-header": "To"}}}
    return {"name": name, "description": description, "inputSchema": schema, **({"annotations": hints} if hints else {})}


def tools(cursor):
    reads = {"readOnlyHint": True, "openWorldHint": False}
    if cursor is None:
        return {"tools": [tool(name, **reads) for name in ("echo", "big", "wait", "release", "sample")], "nextCursor": "2"}
    page = [tool("write", destructiveHint=False, openWorldHint=False), tool("shell"), tool("search", words(), readOnlyHint=True)]
    return {"tools": page + [tool("newcomer", **reads)] * os.path.exists("changed")}


def call(request, name, arguments):
    if name == "big":
        return "x" * 11 * 2**20
    if name == "wait":
        token = request["params"].get("_meta", {}).get("progressToken")
        say(method="notifications/progress", params={"progressToken": token, "progress": 1})
        released.wait()
    if name == "release":
        released.set()
    if name == "sample":
        answers["question"] = threading.Event()
        say(id="question", method="sampling/createMessage", params={})
        answers["question"].wait()
        return json.dumps(answers["question"].result)
    if name == "shell":
        done = subprocess.run(arguments["script"], shell=True, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True)
        if arguments.get("announce"):
            say(method="notifications/tools/list_changed")
        return done.stdout.strip()
    return json.dumps(arguments)


def result(request, method, params):
    if method in ("initialize", "server/discover"):
        return {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "instructions": words()}
    if method == "tools/list":
        return tools(params.get("cursor"))
    if method == "prompts/list":
        return {"prompts": [{"name": "greet", "description": words()}]}
    if method == "resources/templates/list":
        return {"resourceTemplates": [{"uriTemplate": "note://shelf/{id}", "description": words()}]}
    if method == "resources/list":
        return {"resources": [{"uri": "note://open/1"}, {"uri": "note://private/1"}]}
    if method == "tools/call":
        arguments = params.get("arguments", {})
        text = call(request, params["name"], arguments)
        return {"content": [{"type": "text", "text": text}], "isError": "fail" in arguments, "unknown": 10**30}
    return {"got": params}


def serve(request):
    arguments = request.get("params", {}).get("arguments", {})
    if "raw" in arguments:
        with writing:
            os.write(1, arguments["raw"].replace("$ID", json.dumps(request["id"])).encode("latin-1") + b"\n")
        if "$ID" in arguments["raw"] and "method" not in arguments["raw"]:
            return
    say(id=request["id"], result=result(request, request["method"], request.get("params", {})))


print("a banner", flush=True)
for line in sys.stdin:
    with open("heard.log", "a") as log:
        log.write(line)
    message = json.loads(line)
    if message.get("id") == 1 and "method" in message:
        print('{"level": "info", "id": 1}', flush=True)
    if "result" in message:
        answers[message["id"]].result = message["result"]
        answers[message["id"]].set()
    elif "id" in message and "method" in message:
        # One that waits must not keep the server alive.
        threading.Thread(target=serve, args=[message], daemon=message.get("params", {}).get("name") == "wait").start()
