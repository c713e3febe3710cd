// oidc-provider on loopback, with a page to choose an account and a /control route by which a test changes it.
const { generateKeyPairSync, randomUUID, sign } = require("node:crypto");
const http = require("node:http");
const { json, text } = require("node:stream/consumers");

function newKey() {
  const { privateKey } = generateKeyPairSync("ec", { namedCurve: "P-256" });
  return { privateKey, kid: randomUUID() };
}

function resigned(idToken, { claims, forged }, key) {
  const [header, payload] = idToken.split(".");
  const changed = { ...JSON.parse(Buffer.from(payload, "base64url")), ...claims };
  const signed = `${header}.${Buffer.from(JSON.stringify(changed)).toString("base64url")}`;
  const signer = { key: (forged ? newKey() : key).privateKey, dsaEncoding: "ieee-p1363" };
  return `${signed}.${sign("sha256", Buffer.from(signed), signer).toString("base64url")}`;
}

async function main() {
  const { default: Provider } = await import("oidc-provider");
  let state, key, provider, handle;

  function build() {
    provider = new Provider(issuer, {
      clients: [{
        client_id: "factbus",
        client_secret: state.secret,
        redirect_uris: state.callbacks,
        grant_types: state.refreshTokens ? ["authorization_code", "refresh_token"] : ["authorization_code"],
        id_token_signed_response_alg: "ES256",
      }],
      jwks: { keys: [{ ...key.privateKey.export({ format: "jwk" }), kid: key.kid }] },
      scopes: state.refreshTokens ? ["openid", "offline_access"] : ["openid"],
      claims: { email: ["email", "email_verified"], groups: ["groups"] },
      cookies: { keys: ["for tests"] },
      features: { devInteractions: { enabled: false } },
      pkce: { required: () => true },
      rotateRefreshToken: true,
      adapter: Memory,
      findAccount: (_, sub) => state.accounts[sub] && { accountId: sub, claims: () => ({ sub, ...state.accounts[sub] }) },
    });
    provider.use(async (ctx, next) => {
      await next();
      if (state.tamper && ctx.body?.id_token) ctx.body.id_token = resigned(ctx.body.id_token, state.tamper, key);
    });
    handle = provider.callback();
  }

  // The built-in store belongs to one Provider, and grants must outlive a change of keys.
  const stored = new Map();
  class Memory {
    constructor(model) { this.model = model; }
    async upsert(id, payload) { stored.set(`${this.model}/${id}`, payload); }
    async find(id) { return stored.get(`${this.model}/${id}`); }
    async findByUid(uid) { return [...stored.values()].find((it) => it.kind === "Session" && it.uid === uid); }
    async consume(id) { (await this.find(id)).consumed = Math.floor(Date.now() / 1000); }
    async destroy(id) { stored.delete(`${this.model}/${id}`); }
    async revokeByGrantId(grantId) { for (const [id, it] of stored) if (it.grantId === grantId) stored.delete(id); }
  }

  async function interact(request, response) {
    const { session, params } = await provider.interactionDetails(request, response);
    const accountId = session?.accountId ?? new URLSearchParams(await text(request)).get("account");
    if (!accountId) {
      response.setHeader("Content-Type", "text/html");
      return response.end('<form method="post"><input name="account" aria-label="Account"><button>Continue</button></form>');
    }
    if (!state.accounts[accountId]) return provider.interactionFinished(request, response, { error: "access_denied" });
    const grant = new provider.Grant({ accountId, clientId: params.client_id });
    grant.addOIDCScope(params.scope);
    await provider.interactionFinished(request, response, { login: { accountId }, consent: { grantId: await grant.save() } });
  }

  const server = http.createServer(async (request, response) => {
    if (request.url === "/control") {
      const { rotateKeys, ...changes } = await json(request);
      state = { ...state, ...changes };
      if (rotateKeys || !key) key = newKey();
      build();
      return response.end();
    }
    if (state.down && request.url.startsWith(state.down)) return response.writeHead(503).end("Down for maintenance");
    return request.url.startsWith("/interaction/") ? interact(request, response) : handle(request, response);
  });
  await new Promise((resolve) => server.listen(0, "127.0.0.1", resolve));
  const issuer = `http://127.0.0.1:${server.address().port}`;
  console.log(issuer);
  console.info = console.log = () => {};
  process.stdin.on("end", () => process.exit()).resume();
}

main();
