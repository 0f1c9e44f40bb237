// The package's index also loads fetch, WebSocket, caches and mocks, which the daemon never uses.
declare module "undici/lib/dispatcher/pool.js" {
  export { Pool as default } from "undici";
}

declare module "undici/lib/core/connect.js" {
  export { buildConnector as default } from "undici";
}

declare module "undici/lib/core/symbols.js" {
  const symbols: { kParser: symbol };
  export default symbols;
}
