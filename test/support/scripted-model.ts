import { EventEmitter, on, once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";

const joinText = (content) => (typeof content === "string" ? content : content.map(({ text }) => text).join("\n"));

/** Anthropic's Messages API. A `call` is `{ id, server, name, args }`; without one, the model ends its turn. */
const MESSAGES_API = {
  findResult({ messages }, id) {
    const blocks = messages.flatMap(({ content }) => content);
    const block = blocks.find(({ tool_use_id }) => tool_use_id === id);
    return block && joinText(block.content ?? "");
  },
  listEvents(call) {
    const usage = { input_tokens: 1, output_tokens: 1 };
    const name = call?.server ? `mcp__${call.server}__${call.name}` : call?.name;
    const block = call ? { type: "tool_use", id: call.id, name, input: {} } : { type: "text", text: "" };
    const delta = call
      ? { type: "input_json_delta", partial_json: JSON.stringify(call.args) }
      : { type: "text_delta", text: "Done." };
    const message = {
      id: `msg_${call?.id}`,
      type: "message",
      role: "assistant",
      model: "scripted",
      content: [],
      usage,
    };
    return [
      { type: "message_start", message },
      { type: "content_block_start", index: 0, content_block: block },
      { type: "content_block_delta", index: 0, delta },
      { type: "content_block_stop", index: 0 },
      { type: "message_delta", delta: { stop_reason: call ? "tool_use" : "end_turn" }, usage },
      { type: "message_stop" },
    ];
  },
};

/** OpenAI's Responses API. */
const RESPONSES_API = {
  findResult({ input }, id) {
    const item = input.find(({ type, call_id }) => type === "function_call_output" && call_id === id);
    return item && joinText(item.output);
  },
  listEvents(call) {
    const item = call
      ? {
          type: "function_call",
          call_id: call.id,
          namespace: call.server && `mcp__${call.server}`,
          name: call.name,
          arguments: JSON.stringify(call.args),
        }
      : { type: "message", role: "assistant", content: [{ type: "output_text", text: "Done." }] };
    const response = { id: `resp_${call?.id}` };
    return [
      { type: "response.created", response },
      { type: "response.output_item.done", item },
      { type: "response.completed", response },
    ];
  },
};

const APIS = { "/v1/messages": MESSAGES_API, "/v1/responses": RESPONSES_API };

function sendTurn({ api, response }, call) {
  const events = api.listEvents(call).map((event) => `event: ${event.type}\ndata: ${JSON.stringify(event)}\n\n`);
  response.writeHead(200, { "content-type": "text/event-stream" }).end(events.join(""));
}

/**
 * A model on loopback for one conversation, whose turns the test supplies. `callTool` makes the client call a tool, and
 * resolves to the text that the client sends back. `requests` lists the body of each request that offered tools.
 */
export async function startScriptedModel() {
  const emitter = new EventEmitter();
  const turns = on(emitter, "turn");
  const requests = [];
  const server = createServer(async (request, response) => {
    const api = request.method === "POST" && APIS[request.url.split("?")[0]];
    if (!api) return response.writeHead(404).end();
    const turn = { api, response, body: await json(request) };
    // A request without tools is auxiliary, such as one for a title.
    if (!turn.body.tools?.length) return sendTurn(turn, undefined);
    requests.push(turn.body);
    emitter.emit("turn", turn);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const readTurn = async () => (await turns.next()).value[0];
  let openTurn;
  return {
    url: `http://127.0.0.1:${server.address().port}`,
    requests,
    /** `server` is the MCP server's name, or undefined for one of the client's own tools. */
    async callTool(server, name, args) {
      openTurn ??= await readTurn();
      const id = `call_${requests.length}`;
      sendTurn(openTurn, { id, server, name, args });
      openTurn = await readTurn();
      return openTurn.api.findResult(openTurn.body, id);
    },
    endTurn: async () => sendTurn(openTurn ?? (await readTurn()), undefined),
    close() {
      server.close();
      server.closeAllConnections();
    },
  };
}
