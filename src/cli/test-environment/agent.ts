import { existsSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { version } from "../../../package.json";
import type { Result } from "../../protocol/call.ts";
import { SP_PROGRAM, type TestEnvironment } from "./environment.ts";

/** A tool's result: its first line, and what follows it. */
export type ToolResult = Result & { body: string };

/**
 * A real MCP client on `sp mcp`, with its own session. All that it receives is appended to `environment.agentOutput`.
 */
export class TestAgent {
  private readonly environment: TestEnvironment;
  private readonly client: Client;
  readonly pid: number;

  private constructor(environment: TestEnvironment, client: Client, pid: number) {
    this.environment = environment;
    this.client = client;
    this.pid = pid;
  }

  static async start(environment: TestEnvironment, names: string): Promise<TestAgent> {
    // A session belongs to the frontend's parent process, and a shell that runs a script qualifies as one.
    const script = join(environment.workingDirectory, "agent");
    if (!existsSync(script)) writeFileSync(script, '"$@"\nexit\n');
    const transport = new StdioClientTransport({
      command: "/bin/sh",
      args: [script, process.execPath, SP_PROGRAM, "mcp", "--with", names],
      env: process.env as Record<string, string>,
      cwd: environment.workingDirectory,
      stderr: "pipe",
    });
    transport.stderr?.on("data", (chunk) => environment.agentOutput.push(String(chunk)));
    const client = new Client({ name: "sealpost-test-agent", version });
    environment.addCleanup(() => client.close());
    await client.connect(transport);
    return new TestAgent(environment, client, transport.pid as number);
  }

  async callTool(name: string, args: Record<string, unknown> = {}): Promise<ToolResult> {
    const { content } = await this.client.callTool({ name, arguments: args });
    const text = content.map((block) => (block.type === "text" ? block.text : "")).join("");
    this.environment.agentOutput.push(text);
    const [line = "", ...rest] = text.split("\n");
    return { ...JSON.parse(line), body: rest.join("\n") };
  }

  sendHttpRequest(connection: string, method: string, path: string, extraArguments: object = {}): Promise<ToolResult> {
    return this.callTool("http_request", { connection, method, path, ...extraArguments });
  }

  /** The tools' schemas and the server's instructions. */
  async listTools(): Promise<string[]> {
    const { tools } = await this.client.listTools();
    this.environment.agentOutput.push(JSON.stringify([tools, this.client.getInstructions()]));
    return tools.map(({ name }) => name);
  }
}
