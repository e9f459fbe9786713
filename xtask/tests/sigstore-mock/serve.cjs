// Serves Sigstore's own mock of Fulcio, Rekor and a timestamp authority on loopback.
// Prints one line of JSON, { trustedRoot, signingConfig }, and exits when stdin closes.
const { createHash, generateKeyPairSync } = require("node:crypto");
const { createServer } = require("node:http");
const mock = require("@sigstore/mock");

const newKey = () => generateKeyPairSync("ec", { namedCurve: "P-256" });
const sha256 = (bytes, encoding) => createHash("sha256").update(bytes).digest(encoding);
const base64 = (view) => Buffer.from(view.buffer, view.byteOffset, view.byteLength).toString("base64");
const validFor = { start: "2020-01-01T00:00:00Z" };

// The mock logs a proposal as it is. A real Rekor logs this summary of it, which verifiers check.
function asRekorLogsIt(proposal) {
  const { envelope, verifiers } = proposal.spec.proposedContent;
  const { payload, signatures } = JSON.parse(envelope);
  const hash = (bytes) => ({ algorithm: "sha256", value: sha256(bytes, "hex") });
  const spec = {
    envelopeHash: hash(envelope),
    payloadHash: hash(Buffer.from(payload, "base64")),
    signatures: [{ signature: signatures[0].sig, verifier: verifiers[0] }],
  };
  return { ...proposal, spec };
}

// Answers a signature in base64 with an RFC 3161 timestamp of it, also in base64.
function stamper(authority, clock) {
  const fn = async (signature) => {
    // The verifier reads only whole seconds.
    clock.setTime(Math.floor(Date.now() / 1000) * 1000);
    const artifactHash = sha256(Buffer.from(signature, "base64"));
    const request = { artifactHash, hashAlgorithmOID: "2.16.840.1.101.3.4.2.1", policyOID: "1.3.6.1.4.1.57264.2", nonce: 1 };
    return { statusCode: 200, response: base64(await authority.timestamp(request)) };
  };
  return { path: "/stamp", fn };
}

function describeLog(baseUrl, publicKey) {
  return {
    baseUrl,
    hashAlgorithm: "SHA2_256",
    publicKey: { rawBytes: base64(publicKey), keyDetails: "PKIX_ECDSA_P256_SHA_256", validFor },
    logId: { keyId: sha256(publicKey, "base64") },
  };
}

function describeAuthority(uri, ...certificates) {
  const certChain = { certificates: certificates.map((it) => ({ rawBytes: base64(it) })) };
  return { subject: { organization: "mock", commonName: "mock" }, uri, certChain, validFor };
}

async function main() {
  const server = createServer();
  await new Promise((listening) => server.listen(0, "127.0.0.1", listening));
  const url = `http://127.0.0.1:${server.address().port}`;

  const ctLog = await mock.initializeCTLog(newKey());
  const ca = await mock.initializeCA(newKey(), ctLog);
  const log = await mock.initializeTLog(url, newKey());
  const clock = new Date();
  const timestamps = await mock.initializeTSA(newKey(), clock);
  const fulcio = mock.fulcioHandler(ca);
  const rekor = mock.rekorHandler({ log: (proposal) => log.log(asRekorLogsIt(proposal)) });

  server.on("request", async (request, response) => {
    const chunks = [];
    for await (const chunk of request) chunks.push(chunk);
    const body = Buffer.concat(chunks);
    const handler = [fulcio, rekor, stamper(timestamps, clock)].find(({ path }) => request.url.startsWith(path));
    const answer = handler ? await handler.fn(body.toString()) : { statusCode: 404, response: "" };
    response.writeHead(answer.statusCode, { "Content-Type": answer.contentType ?? "text/plain" });
    response.end(answer.response);
  });

  const service = [{ url, majorApiVersion: 1, validFor, operator: "mock" }];
  const trustedRoot = {
    mediaType: "application/vnd.dev.sigstore.trustedroot+json;version=0.1",
    tlogs: [describeLog(url, log.publicKey)],
    ctlogs: [describeLog(url, ctLog.publicKey)],
    certificateAuthorities: [describeAuthority(url, ca.rootCertificate)],
    timestampAuthorities: [describeAuthority(url, timestamps.intCertificate, timestamps.rootCertificate)],
  };
  const signingConfig = {
    mediaType: "application/vnd.dev.sigstore.signingconfig.v0.2+json",
    caUrls: service,
    rekorTlogUrls: service,
    rekorTlogConfig: { selector: "ANY" },
  };
  console.log(JSON.stringify({ trustedRoot, signingConfig }));
  process.stdin.on("end", () => process.exit()).resume();
}

main();
