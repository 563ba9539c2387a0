// @ts-check
// Leaks a buffer on each request, and dies at the limit in bytes that is its argument.
const fs = require("node:fs");
const http = require("node:http");

const limit = Number(process.argv[2]);
const ledger = fs.openSync(String(process.env.LEDGER), "a");
/** @type {Buffer[]} */
const leaked = [];

/** @returns {number} */
function privateMemory() {
  return 1024 * Number(/RssAnon:\s+(\d+)/.exec(fs.readFileSync("/proc/self/status", "utf8"))?.[1]);
}

http.createServer((request, response) => {
  const id = String(request.headers["x-request-id"]);
  fs.writeSync(ledger, id + "\n");
  leaked.push(Buffer.alloc(320 << 10, 1));
  if (privateMemory() >= limit) process.exit(1);
  /** @type {Buffer[]} */
  const body = [];
  request.on("data", (chunk) => body.push(chunk));
  request.on("end", () => setTimeout(() => response.end(request.method === "POST" ? Buffer.concat(body) : id), 100));
}).listen(Number(process.env.PORT), "127.0.0.1");
