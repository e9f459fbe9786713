// Runs a recipe's preparation as Node.js starts, waits for a call, and then lets Node.js make that call.
// Whenever the call might not go as it would in a new process, this exits, and the guest starts one.

const fs = require("node:fs");
const Module = require("node:module");
const path = require("node:path");

const CALL = 100;
const REPLY = 101;
// Node.js draws this many values ahead for `randomUUID` and `randomInt`.
const CACHED_UUIDS = 128;
const CACHED_INTEGERS = 1024;

/** @param {string} name */
function takeVariable(name) {
  const value = process.env[name];
  delete process.env[name];
  return value;
}

const program = takeVariable("AMPOULE_PROGRAM");
const preparation = takeVariable("AMPOULE_PREPARE") ?? "";
const ownReseed = takeVariable("AMPOULE_RESEED") ?? "";
const isShared = takeVariable("AMPOULE_SHARED") !== undefined;

/** Runs the recipe's code, which finds packages as the tool's script does.
 * @param {string} code */
function evaluate(code) {
  new Function("require", code)(Module.createRequire(process.argv[1] ?? __filename));
}

/** Replaces `Math.random`, which cannot be reseeded, and returns what empties the new one's store. */
function replaceMathRandom() {
  const { randomFillSync } = require("node:crypto");
  const store = new Uint32Array(1024);
  let left = 0;
  Math.random = function random() {
    left ||= randomFillSync(store).length;
    left -= 2;
    return ((store[left] >>> 5) * 2 ** 26 + (store[left + 1] >>> 6)) / 2 ** 53;
  };
  return () => {
    left = 0;
  };
}

/** Gives this copy of the process its own randomness. OpenSSL reseeds itself, since the clock has jumped.
 * @param {() => void} emptyMathRandom */
function reseed(emptyMathRandom) {
  const crypto = require("node:crypto");
  emptyMathRandom();
  for (let count = 0; count < CACHED_INTEGERS; count++) crypto.randomInt(2);
  for (let count = 0; count < CACHED_UUIDS; count++) crypto.randomUUID();
  Object.defineProperty(performance, "timeOrigin", { value: Date.now() - performance.now() });
  evaluate(ownReseed);
}

/** Takes on the call's variables, and returns its arguments.
 * @param {Buffer} message */
function readCall(message) {
  const [stdin, ...fields] = message.toString().split("\0").slice(0, -1);
  const end = fields.indexOf("");
  for (const variable of fields.slice(0, end)) {
    const [name] = variable.split("=", 1);
    process.env[name] = variable.slice(name.length + 1);
  }
  if (stdin === "null") {
    fs.closeSync(0);
    fs.openSync("/dev/null", "r");
  }
  return fields.slice(end + 1);
}

/** Returns what runs the call's `-e`, `-p` or script in place of this file, or else exits.
 * @param {string[]} words */
function chooseMain(words) {
  const [first, ...rest] = words;
  const modules = /** @type {any} */ (Module);
  // These are the recipe's own options, without the one that shows this file Node's internals.
  process.execArgv.pop();
  modules.builtinModules = Object.freeze(Module.builtinModules.filter((name) => !name.startsWith("internal/")));
  if (first && !first.startsWith("-") && first !== "inspect") {
    process.argv.splice(1, 1, path.resolve(first), ...rest);
    return modules.runMain.bind(Module, process.argv[1]);
  }
  const [code, ...args] = rest;
  const prints = ["-p", "--print"].includes(first);
  const isPlain = code && ![code, args[0]].some((word) => word?.startsWith("-") || word?.startsWith("\\-"));
  if (!isPlain || !(prints || ["-e", "--eval"].includes(first))) process.exit();

  process.execArgv.push(first, code);
  process.argv.splice(1, 1, ...args);
  Object.defineProperty(process, "_eval", { value: code });
  const internal = Module.createRequire(__filename);
  internal("internal/modules/helpers").addBuiltinLibsToObject(globalThis, "<eval>");
  // In `-e`, the name `crypto` means the module and not the Web API.
  const withCrypto = prints ? `let crypto=require("node:crypto");{${code}}` : `(crypto=>{{${code}}})(require('node:crypto'))`;
  const source = /\bcrypto\b/.test(code) ? withCrypto : code;
  return internal("internal/process/execution").evalScript.bind(undefined, "[eval]", source, false, prints, false);
}

/** Has Node.js call `main` where it would run its script. A bound function adds no frame to a stack.
 * @param {Function} main */
function replaceMain(main) {
  const usual = Object.getOwnPropertyDescriptor(Module, "runMain") ?? {};
  const get = () => Object.defineProperty(Module, "runMain", usual) && main;
  Object.defineProperty(Module, "runMain", { get, configurable: true });
}

function prepareAndWait() {
  const [, ...options] = (takeVariable("NODE_OPTIONS") ?? "").split(" ");
  if (options.length > 0) process.env.NODE_OPTIONS = options.join(" ");
  delete require.cache[__filename];
  const emptyMathRandom = isShared && replaceMathRandom();
  evaluate(preparation);
  // A mistake in this code then fails the build. In a call it would only make the tool start afresh.
  evaluate(ownReseed);
  fs.writeSync(REPLY, "y");

  /** @param {Buffer} message */
  const takeCall = (message) => {
    const words = readCall(message);
    if (emptyMathRandom) reseed(emptyMathRandom);
    if (program === "any") replaceMain(chooseMain(words));
    if (program === "script") process.argv.push(...words);
    fs.writeSync(REPLY, "y");
    [CALL, REPLY].forEach(fs.closeSync);
  };
  if (program === "server") {
    fs.readFile(CALL, (error, message) => (error ? process.exit(1) : takeCall(message)));
  } else {
    takeCall(fs.readFileSync(CALL));
  }
}

// A worker loads this file too, and finds the variables gone.
if (program) prepareAndWait();
