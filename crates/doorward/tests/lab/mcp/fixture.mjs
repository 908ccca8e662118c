// What the conformance suite expects of a server, on the official SDK, for both generations.
// Arguments: the folder of the packages, and a port unless it is to speak on its standard streams.
import { randomUUID } from "node:crypto";
import { createServer } from "node:http";
import { createRequire } from "node:module";
import { text as readText } from "node:stream/consumers";

const [packages, port] = process.argv.slice(2);
const require = createRequire(`${packages}/`);
const [sdk, node] = [require("@modelcontextprotocol/server"), require("@modelcontextprotocol/node")];

const text = (text) => ({ type: "text", text });
const say = (what) => ({ content: [text(typeof what === "string" ? what : JSON.stringify(what))] });
const image = { type: "image", data: "AAAA", mimeType: "image/png" };
const embedded = (uri) => ({ type: "resource", resource: { uri, mimeType: "text/plain", text: "embedded" } });
const form = (properties) => ({ method: "elicitation/create", params: { message: "Say", requestedSchema: { type: "object", properties } } });
const name = form({ name: { type: "string" } });
const sample = { method: "sampling/createMessage", params: { messages: [{ role: "user", content: text("Say") }], maxTokens: 100 } };
const roots = { method: "roots/list", params: {} };
const needs = (inputRequests, requestState) => ({ resultType: "input_required", inputRequests, requestState });
const asking = (requests, state, done = (answers) => say({ "state-ok": answers })) => (call) => {
  if (call.requestState() && call.requestState() !== state) throw new sdk.ProtocolError(-32602, "the state was tampered with");
  return Object.keys(requests).every((key) => call.inputResponses?.[key]) ? done(call.inputResponses) : needs(requests, state);
};
const thrice = (each) => async (call) => {
  for (const step of [0, 50, 100]) await each(call, step);
  return say("done");
};
const [options, titled] = [["a", "b"], [{ const: "a", title: "A" }]];

const tools = {
  test_simple_text: () => say("simple"),
  test_image_content: () => ({ content: [image] }),
  test_audio_content: () => ({ content: [{ type: "audio", data: "AAAA", mimeType: "audio/wav" }] }),
  test_embedded_resource: () => ({ content: [embedded("test://embedded-resource")] }),
  test_multiple_content_types: () => ({ content: [text("mixed"), image, embedded("test://mixed")] }),
  test_error_handling: () => ({ ...say("it failed"), isError: true }),
  test_tool_with_logging: thrice((call, step) => call.notify({ method: "notifications/message", params: { level: "info", data: `${step}` } })),
  test_tool_with_progress: thrice(async (call, progress) => {
    await call.notify({ method: "notifications/progress", params: { progressToken: call._meta?.progressToken ?? 0, progress, total: 100 } });
    await new Promise((resolve) => setTimeout(resolve, 50));
  }),
  test_logging_tool: async (call) => say(`${await call.log("info", "logged")}`),
  test_sampling: async (call) => say(await call.send(sample)),
  test_elicitation: async (call) => say(await call.send(form({ username: { type: "string" }, email: { type: "string" } }))),
  test_elicitation_sep1034_defaults: async (call) => say(await call.send(form({
    name: { type: "string", default: "John Doe" },
    age: { type: "integer", default: 30 },
    score: { type: "number", default: 95.5 },
    status: { type: "string", enum: ["active", "inactive", "pending"], default: "active" },
    verified: { type: "boolean", default: true },
  }))),
  test_elicitation_sep1330_enums: async (call) => say(await call.send(form({
    untitledSingle: { type: "string", enum: options },
    titledSingle: { type: "string", oneOf: titled },
    legacyEnum: { type: "string", enum: options, enumNames: ["A", "B"] },
    untitledMulti: { type: "array", items: { type: "string", enum: options } },
    titledMulti: { type: "array", items: { anyOf: titled } },
  }))),
  test_missing_capability: asking({ question: sample }),
  test_streaming_elicitation: asking({ user_name: name }),
  test_input_required_result_elicitation: asking({ user_name: name }),
  test_input_required_result_sampling: asking({ capital_question: sample }),
  test_input_required_result_capabilities: asking({ question: sample }),
  test_input_required_result_list_roots: asking({ client_roots: roots }),
  test_input_required_result_request_state: asking({ confirm: form({ ok: { type: "boolean" } }) }, "kept"),
  test_input_required_result_tampered_state: asking({ confirm: form({ ok: { type: "boolean" } }) }, "kept"),
  test_input_required_result_multiple_inputs: asking({ user_name: name, greeting: sample, client_roots: roots }, "kept"),
  test_input_required_result_multi_round: (call) =>
    ({ one: needs({ step2: form({ color: { type: "string" } }) }, "two"), two: say("done") })[call.requestState()] ?? needs({ step1: name }, "one"),
};
const messages = (...contents) => ({ messages: contents.map((content) => ({ role: "user", content })) });
const prompts = {
  test_simple_prompt: () => messages(text("simple")),
  test_prompt_with_arguments: (_, given) => messages(text(JSON.stringify(given))),
  test_prompt_with_embedded_resource: (_, given) => messages(embedded(given.resourceUri), text("read it")),
  test_prompt_with_image: () => messages(image, text("look")),
  test_input_required_result_prompt: asking({ user_context: form({ context: { type: "string" } }) }, undefined, () => messages(text("done"))),
};
const resources = {
  "test://static-text": { mimeType: "text/plain", text: "static" },
  "test://static-binary": { mimeType: "image/png", blob: "AAAA" },
  "test://template/123/data": { mimeType: "application/json", text: '{"id":"123"}' },
};

function build() {
  const capabilities = { tools: {}, prompts: {}, resources: { subscribe: true }, logging: {}, completions: {} };
  const server = new sdk.Server({ name: "fixture", version: "1" }, { capabilities });
  const described = (table, more) => Object.keys(table).map((name) => ({ name, description: name, ...more(name) }));
  const using = (table) => ({ name, arguments: given }, call) => {
    if (!table[name]) throw new sdk.ProtocolError(-32602, `there is no ${name}`);
    return table[name](call, given);
  };
  const handlers = {
    "tools/list": () => ({ tools: described(tools, () => ({ inputSchema: { type: "object" } })) }),
    "tools/call": using(tools),
    "prompts/list": () => ({ prompts: described(prompts, () => ({})) }),
    "prompts/get": using(prompts),
    "resources/list": () => ({ resources: described(resources, (uri) => ({ uri })) }),
    "resources/templates/list": () => ({ resourceTemplates: [{ name: "data", uriTemplate: "test://template/{id}/data" }] }),
    "resources/read": ({ uri }) => {
      if (!resources[uri]) throw new sdk.ProtocolError(-32602, "Resource not found", { uri });
      return { contents: [{ uri, ...resources[uri] }] };
    },
    "resources/subscribe": () => ({}),
    "resources/unsubscribe": () => ({}),
    "completion/complete": () => ({ completion: { values: ["one"] } }),
  };
  for (const [method, handle] of Object.entries(handlers)) server.setRequestHandler(method, (request, context) => handle(request.params, context.mcpReq));
  return server;
}

if (!port) require("@modelcontextprotocol/server/stdio").serveStdio(build);
else {
  const [stateless, sessions] = [node.toNodeHandler(sdk.createMcpHandler(build, { legacy: "reject" })), new Map()];
  const checks = [node.localhostHostValidation(), node.localhostOriginValidation()];
  createServer(async (request, response) => {
    if (!checks.every((check) => check(request, response))) return;
    const body = request.method === "POST" ? JSON.parse(await readText(request)) : undefined;
    let session = sessions.get(request.headers["mcp-session-id"]);
    if (body?.method === "initialize" && !body.params?._meta) {
      session = new node.NodeStreamableHTTPServerTransport({ sessionIdGenerator: randomUUID, onsessioninitialized: (id) => sessions.set(id, session) });
      await build().connect(session);
    }
    await (session ? session.handleRequest(request, response, body) : stateless(request, response, body));
  }).listen(Number(port), "127.0.0.1");
}
