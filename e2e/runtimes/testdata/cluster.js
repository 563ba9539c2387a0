// @ts-check
// Each worker leaks heap on each POST, and the primary replaces one that dies.
const cluster = require("node:cluster");
const http = require("node:http");

/** @type {number[][]} */
const leaked = [];

if (cluster.isPrimary) {
  cluster.on("exit", (_worker, _code, signal) => signal === "SIGTERM" || cluster.fork());
  cluster.fork();
  cluster.fork();
} else {
  process.title = "shop-worker"; // overwrites the command line, which has the heap's cap
  http.createServer((request, response) => request.resume().on("end", () => {
    if (request.url === "/abort") process.abort();
    if (request.method === "POST") leaked.push(Array.from({ length: 30000 }, Math.random));
    response.setHeader("Connection", "close"); // spreads the requests over the workers
    response.end("ok");
  })).listen(Number(process.env.PORT), "127.0.0.1");
}
