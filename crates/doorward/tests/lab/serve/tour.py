"""Calls every operation of the daemon, and holds each request and answer against the description that it serves."""

import http.client, json, os, subprocess, sys, time
import jsonschema, yaml

ROUTES, DOOR = map(int, sys.argv[1:])
TOKEN = os.environ["DOORWARD_API_TOKEN"]


def send(method, path, body=None, token=TOKEN):
    server = http.client.HTTPConnection("127.0.0.1", ROUTES)
    server.request(method, path, body and json.dumps(body), {"Authorization": f"Bearer {token}"} if token else {})
    answer = server.getresponse()
    return answer.status, answer.headers, answer.read()


spec = yaml.safe_load(send("GET", "/v1/openapi.yaml")[2])
operations = {(method.upper(), path) for path, item in spec["paths"].items() for method in item if method != "parameters"}
tried = set()


def follow(node):
    while "$ref" in node:
        node = spec["components"][node["$ref"].split("/")[2]][node["$ref"].split("/")[3]]
    return node


def properties(schema):
    schema = follow(schema)
    return {**schema.get("properties", {}), **{k: v for part in schema.get("allOf", []) for k, v in properties(part).items()}}


def assert_all_described(value, schema):
    if isinstance(value, list):
        for item in value:
            assert_all_described(item, follow(schema)["items"])
    elif isinstance(value, dict) and (known := properties(schema)):
        for key in value:
            assert_all_described(value[key], known[key])


def fits(value, schema):
    return not list(jsonschema.Draft202012Validator({**schema, "components": spec["components"]}).iter_errors(value))


def call(wanted, method, path, body=None, token=TOKEN, **names):
    operation = spec["paths"][path][method.lower()]
    if body:
        assert fits(body, follow(operation["requestBody"])["content"]["application/json"]["schema"]) == (wanted != 400), body
    status, headers, data = send(method, path.format(**{"name": "job", "id": "none", **names}), body, token)
    assert status == wanted, (method, path, status, data)
    kind = headers["content-type"].split(";")[0]
    content = follow(operation["responses"][str(status)])["content"][kind]
    tried.add((method, path, status))
    if kind == "application/json":
        data = json.loads(data)
        assert fits(data, content["schema"]), (path, data)
        assert_all_described(data, content["schema"])
    return data


assert set(json.loads(send("GET", "/v1/other")[2])["hint"].split()[3:]) == set(spec["paths"])
for path in spec["paths"]:
    status, headers, _ = send("PATCH", path.format(name="job", id="none"))
    assert status == 405 and set(headers["allow"].split(",")) - {"HEAD"} == {m for m, p in operations if p == path}, path
for method, path in operations - {("GET", "/healthz")}:
    for token in (None, "wrong", TOKEN[:-1]):
        call(401, method, path, token=token)
    if "{name}" in path and method != "PUT":
        call(404, method, path)
    if "requestBody" in spec["paths"][path][method.lower()]:
        call(400, method, path, {"unknown": 1})

call(200, "GET", "/healthz", token=None)
push = {"policy": {"network": {"ask": ["POST allowed.test/**"]}}, "labels": {"team": "a"}, "secrets": {"spare": "dummy"}}
proxy = f"http://job:{call(200, 'PUT', '/v1/runs/{name}', push)['token']}@127.0.0.1:{DOOR}"
subprocess.run(["curl", "-so", "/dev/null", "-x", proxy, "http://denied.test/"])
client = subprocess.Popen(["curl", "-sfo", "/dev/null", "-m", "30", "-x", proxy, "-d", "x", "http://allowed.test/?q"])
while not (questions := call(200, "GET", "/v1/approvals")) and client.poll() is None:
    time.sleep(0.02)
for method, path in operations:
    if method == "GET":
        call(200, method, path)
call(200, "POST", "/v1/approvals/{id}", {"answer": "approve"}, id=questions[0]["id"])
assert client.wait() == 0
call(404, "POST", "/v1/approvals/{id}", {"answer": "reject"})
for path in ("/v1/console", "/v1/runs/{name}/token", "/v1/authority", "/v1/signing-key"):
    call(200, "POST", path)
viewer = call(200, "POST", "/v1/tokens", {"name": "job", "role": "viewer", "labels": {"team": "a"}, "expires": "1h"})["token"]
call(409, "POST", "/v1/tokens", {"name": "job", "role": "admin"})
assert call(200, "GET", "/v1/tokens") and call(200, "GET", "/v1/status", token=viewer)
for method, path in operations:
    if "403" in spec["paths"][path][method.lower()]["responses"]:
        call(403, method, path, token=viewer)
call(200, "DELETE", "/v1/tokens/{name}")
for path in ("/v1/revoke", "/v1/restore"):
    call(200, "POST", path, {"bundle": "npm"})
for path in ("/v1/halt", "/v1/resume", "/v1/kill"):
    call(200, "POST", path, {"labels": {"team": "a"}})
    call(200, "GET", "/v1/status")
call(409, "PUT", "/v1/runs/{name}", push)
call(200, "DELETE", "/v1/runs/{name}")
assert {(method, path) for method, path, status in tried if status == 200} == operations
print("every operation was tried")
