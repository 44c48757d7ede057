// Node's HTTP server on its default settings. It answers each call with the port that it came from.

import { createServer } from "node:http";

const server = createServer((request, response) => {
  request.resume().on("end", () => response.end(String(request.socket.remotePort)));
});
server.listen(0, "127.0.0.1", () => {
  console.error(`server listening on http://127.0.0.1:${server.address().port}`);
});
