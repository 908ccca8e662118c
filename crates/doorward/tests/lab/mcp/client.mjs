// The official SDK's client. Arguments: the folder of the packages, what to try, and a URL or a command.
import assert from "node:assert/strict";
import { createRequire } from "node:module";

const [packages, trial, ...target] = process.argv.slice(2);
const require = createRequire(`${packages}/`);
const sdk = (path) => require(`@modelcontextprotocol/sdk/${path}.js`);
const { CreateMessageRequestSchema } = sdk("types");

const client = new (sdk("client/index").Client)({ name: "lab", version: "1" }, { capabilities: { sampling: {}, tasks: {} } });
client.setRequestHandler(CreateMessageRequestSchema, () => ({ model: "lab", role: "assistant", content: { type: "text", text: "sampled" } }));
const transport = target[0].startsWith("http")
  ? new (sdk("client/streamableHttp").StreamableHTTPClientTransport)(new URL(target[0]))
  : new (sdk("client/stdio").StdioClientTransport)({ command: target[0], args: target.slice(1), env: process.env });
const patient = { timeout: 200_000 };
await client.connect(transport, patient);

const call = async (name, args, options) => JSON.stringify(await client.callTool({ name, arguments: args }, undefined, { ...patient, ...options }));
const listed = (await client.listTools({}, patient)).tools.map((tool) => tool.name);
assert(listed.includes("doorward_status"));

const trials = {
  async everything() {
    assert(listed.includes("echo") && !listed.includes("get-env"));
    assert.match(await call("get-env", {}), /\(denied\)/);
    assert.match(await call("echo", { message: "hello" }), /hello/);
    assert.match(await call("trigger-sampling-request", { prompt: "say" }), /sampled/);
    // The SDK may drop progress that it reads together with the result, so none is counted.
    await call("trigger-long-running-operation", { duration: 0.3, steps: 3 }, { onprogress() {} });
    const [prompt, resource] = [(await client.listPrompts()).prompts[0], (await client.listResources()).resources[0]];
    assert((await client.getPrompt({ name: prompt.name })).messages.length > 0);
    assert.equal((await client.readResource({ uri: resource.uri })).contents[0].uri, resource.uri);
    await client.subscribeResource({ uri: resource.uri });
    const completed = await client.complete({ ref: { type: "ref/prompt", name: "completable-prompt" }, argument: { name: "department", value: "E" } });
    assert.deepEqual(completed.completion.values, ["Engineering"]);
  },
  async task() {
    const seen = [];
    const stream = client.experimental.tasks.callToolStream({ name: "simulate-research-query", arguments: { topic: "doors" } }, undefined, { task: {} });
    for await (const message of stream) seen.push(message.type);
    assert.deepEqual([seen[0], seen.at(-1)], ["taskCreated", "result"]);
  },
  async filesystem() {
    await call("write_file", { path: `${process.cwd()}/open/note`, content: "written" });
    assert.match(await call("read_text_file", { path: "open/note" }), /written/);
    assert.match(await call("read_text_file", { path: "open/../closed" }), /argument-refused/);
  },
  async git() {
    assert.match(await call("git_log", { repo_path: process.cwd() }), /the first commit/);
    assert(!listed.includes("git_reset"));
    assert.match(await call("git_reset", { repo_path: process.cwd() }), /\(denied\)/);
  },
};
for (const name of trial.split(",")) await trials[name]();
await client.close();
console.log("all hold");
