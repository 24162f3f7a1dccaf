// HTTP API client. A failed request throws an Error whose message can be shown to the user.

/** Move the access token from the URL fragment to localStorage, which is private to this port. */
export function storeToken() {
  const [, token] = location.hash.match(/^#token=(.+)/) ?? [];
  if (!token) return;
  localStorage.setItem("token", token);
  history.replaceState(null, "", location.pathname);
}

/**
 * Send an authenticated request. The Error thrown for an HTTP failure has its `status`.
 * @param {string} path Route, relative to `api/`.
 * @param {RequestInit & {query?: object, json?: object}} [options] Fetch options, URL parameters
 *   (an array repeats the parameter) and a JSON body.
 * @returns {Promise<Response>}
 */
export async function sendRequest(path, { query = {}, json, ...options } = {}) {
  const parameters = Object.entries(query).flatMap(([name, value]) =>
    [value ?? []].flat().map((item) => [name, item]),
  );
  options.headers = { Authorization: `Bearer ${localStorage.getItem("token")}` };
  if (json) {
    options.body = JSON.stringify(json);
    options.headers["Content-Type"] = "application/json";
  }
  const url = `api/${path}?${new URLSearchParams(parameters)}`;
  const response = await fetch(url, options).catch(() => {
    throw new Error("The server is not responding. Is speechseq serve still running?");
  });
  if (response.ok) return response;
  const errorBody = await response.json().catch(() => ({}));
  if (response.status === 401)
    errorBody.detail =
      "The server has a new token. Open the address that it printed, then try again here.";
  const message =
    errorBody.detail ?? `The server failed: ${response.status} ${response.statusText}`;
  throw Object.assign(new Error(message), { status: response.status });
}

/**
 * Send a request and parse the JSON response.
 * @param {string} path Route, relative to `api/`.
 * @param {Parameters<typeof sendRequest>[1]} [options]
 */
export const fetchJson = async (path, options) => (await sendRequest(path, options)).json();

/** The latest response of `GET /api/index`: path, counts and server limits. */
export const indexSummary = {};

/** Update `indexSummary` and dispatch `summarychange` on the window. */
export async function refreshIndexSummary() {
  Object.assign(indexSummary, await fetchJson("index"));
  dispatchEvent(new Event("summarychange"));
}

let judgmentQueue = Promise.resolve();

/**
 * Save a relevance judgment. Requests are queued, so the server receives them in call order.
 * @param {string} term Term that the judgment is stored under.
 * @param {object} hit The judged hit.
 * @param {?boolean} isRelevant Null deletes the judgment.
 * @param {string} [clipDigest] Digest of the query clip, if the query has one.
 */
export function saveJudgment(term, { recording, channel, start, end }, isRelevant, clipDigest) {
  const json = { term, recording: recording.id, channel, start, end, is_right: isRelevant };
  json.clip_digest = clipDigest;
  const request = judgmentQueue.then(() => sendRequest("marks", { method: "PUT", json }));
  judgmentQueue = request.catch(() => {});
  return request;
}

/** Resolve when every queued `saveJudgment` request has settled. */
export const flushJudgments = () => judgmentQueue;
