"""What the guard adds to a small call, with the record on: `python3 bench.py PATH/TO/doorward`."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time

SERVER = """
import json, sys
for line in sys.stdin:
    request = json.loads(line)
    result = {"tools": [{"name": "echo"}]} if request["method"] == "tools/list" else {"content": [{"type": "text", "text": "hello"}]}
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""
ROUNDS, CALLS = 20, 250


def call(process, number):
    params = {"name": "echo", "arguments": {"text": "hello"}}
    line = json.dumps({"jsonrpc": "2.0", "id": number, "method": "tools/call", "params": params}).encode() + b"\n"
    began = time.perf_counter_ns()
    os.write(process.stdin.fileno(), line)
    answer = process.stdout.readline()
    took = (time.perf_counter_ns() - began) / 1000
    assert b"hello" in answer, answer
    return took


with tempfile.TemporaryDirectory() as folder:
    os.mkdir(f"{folder}/project")
    how = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=f"{folder}/project", env={**os.environ, "DOORWARD_HOME": f"{folder}/own"})
    server = [sys.executable, "-c", SERVER]
    guard = [os.path.abspath(sys.argv[1]), "mcp", "--name", "bench", "--"]
    processes, times = [subprocess.Popen(command, **how) for command in (server, guard + server)], ([], [])
    for _ in range(ROUNDS):
        for process, own in zip(processes, times):
            own.extend(call(process, number) for number in range(CALLS))
    for process in processes:
        process.communicate()
    direct, guarded = map(statistics.median, times)
    print(f"median of {ROUNDS * CALLS} calls: direct {direct:.0f} µs, guarded {guarded:.0f} µs, added {guarded - direct:.0f} µs")
