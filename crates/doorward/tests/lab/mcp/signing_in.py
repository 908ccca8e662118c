"""A client for the conformance suite's scenarios of authorization. It uses the guard, and signs in when that says so."""

import json
import os
import subprocess
import sys

url, scenario = sys.argv[1], os.environ["MCP_CONFORMANCE_SCENARIO"]
context = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
name = scenario.split("/")[1]
login = ["doorward", "mcp", "login", name]
if name == "basic-cimd":
    login += ["--client-id", "https://conformance-test.local/client-metadata.json"]
if "client_id" in context:
    os.environ["CLIENT_SECRET"] = context["client_secret"]
    login += ["--client-id", context["client_id"], "--client-secret", "CLIENT_SECRET"]
guard = subprocess.Popen(["doorward", "mcp", "--name", name, "--url", url], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
revision = os.environ.get("MCP_CONFORMANCE_PROTOCOL_VERSION", "2025-11-25")
is_stateless, client = revision >= "2026", {"name": "lab", "version": "1"}
meta = {f"io.modelcontextprotocol/{key}": value for key, value in [("protocolVersion", revision), ("clientInfo", client), ("clientCapabilities", {})]}


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), file=guard.stdin, flush=True)


def ask(method, **params):
    for attempt in range(3):
        send(id=f"{method} {attempt}", method=method, params={**params, "_meta": meta} if is_stateless else params)
        answer = guard.stdout.readline()
        if "doorward mcp login" not in answer:
            return print(answer)
        subprocess.run(login, env={**os.environ, "BROWSER": "curl -sL"}, check=True)
    sys.exit(answer)


if not is_stateless:
    ask("initialize", protocolVersion=revision, capabilities={}, clientInfo=client)
    send(method="notifications/initialized")
ask("tools/list")
ask("tools/call", name="test-tool", arguments={})
guard.stdin.close()
guard.wait()
