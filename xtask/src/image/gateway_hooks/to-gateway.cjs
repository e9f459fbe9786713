// Sends every TCP connection of this Node.js process to Ampoule's gateway, which is the guest's only
// way out. `fetch` and `http` ignore `https_proxy`, and the gateway finds the origin in the request.

const net = require("node:net");

// The builder fills in the name in capitals.
const gateway = new URL("http://PROXY_ADDRESS");
/** @type {Function} */
const connect = net.Socket.prototype.connect;

/**
 * @this {net.Socket}
 * @param {unknown[]} given
 * @returns {net.Socket}
 */
function connectToGateway(...given) {
  // Node's own callers pass one array, of the options and the listener.
  const parts = Array.isArray(given[0]) ? given[0] : given;
  const [first] = parts;
  const options = typeof first === "object" ? first : {};
  const isUnixSocket = options?.path || (typeof first === "string" && Number.isNaN(Number(first)));
  if (isUnixSocket) {
    return connect.apply(this, given);
  }
  const listener = parts.find((part) => typeof part === "function");
  return connect.call(this, { ...options, host: gateway.hostname, port: Number(gateway.port) }, listener);
}

net.Socket.prototype.connect = connectToGateway;
