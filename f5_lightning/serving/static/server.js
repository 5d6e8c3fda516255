// Requests to the server. Every failure becomes an error with a user-facing message.

const UNREACHABLE_MESSAGE =
  "The server cannot be reached. Check that it is running and that you are online, then try again.";
const DISCONNECTED_MESSAGE = "The connection broke off before the speech was finished. Press Speak to try again.";
const SERVER_ERROR_MESSAGE = "The server ran into a fault. Try again, or ask whoever runs it to look at its log.";
const UNAUTHORIZED_MESSAGE =
  "The server's password has changed. Reload the page to give the new one. Your texts will stay.";
export const HTTP_GONE = 410;

export class UserFacingError extends Error {
  constructor(message, status = 0) {
    super(message);
    this.status = status;
  }
}

export async function getChoices() {
  return readJson(await sendRequest("page/choices"));
}

export async function uploadReference(recording, signal) {
  const response = await sendRequest("page/references", { method: "POST", body: recording, signal });
  return (await readJson(response)).key;
}

export async function transcribeReference(values, signal) {
  return readJson(await postJson("page/hearing", values, signal));
}

// Yields the events of one request: a "start" event, then the "sound" events.
export async function* streamSpeech(values, signal) {
  const response = await postJson("page/speech", values, signal);
  for await (const line of readLines(response)) {
    const event = JSON.parse(line.slice("data: ".length));
    if (event.type === "done") {
      return;
    }
    if (event.type === "error") {
      throw new UserFacingError(event.message);
    }
    yield event;
  }
  throw new UserFacingError(DISCONNECTED_MESSAGE);
}

export function decodeBase64(base64) {
  return Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
}

function postJson(path, values, signal) {
  const headers = { "content-type": "application/json" };
  return sendRequest(path, { method: "POST", body: JSON.stringify(values), headers, signal });
}

async function sendRequest(path, options = {}) {
  // Browsers reject fetches from a URL with credentials, which the page's URL may contain.
  const url = new URL(path, location.origin + location.pathname);
  const response = await fetch(url, options).catch(createErrorHandler(UNREACHABLE_MESSAGE));
  if (response.ok) {
    return response;
  }
  if (response.status === 401) {
    throw new UserFacingError(UNAUTHORIZED_MESSAGE, response.status);
  }
  const body = await response.json().catch(() => null);
  // Without an error message, any status other than 500 comes from a proxy.
  const fallback = response.status === 500 ? SERVER_ERROR_MESSAGE : UNREACHABLE_MESSAGE;
  throw new UserFacingError(body?.error?.message ?? fallback, response.status);
}

function readJson(response) {
  return response.json().catch(createErrorHandler(UNREACHABLE_MESSAGE));
}

async function* readLines(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let partialLine = "";
  while (true) {
    const { value, done } = await reader.read().catch(createErrorHandler(DISCONNECTED_MESSAGE));
    if (done) {
      return;
    }
    const lines = value.split("\n");
    lines[0] = partialLine + lines[0];
    partialLine = lines.pop();
    yield* lines.filter(Boolean);
  }
}

function createErrorHandler(message) {
  return (error) => {
    throw error.name === "AbortError" ? error : new UserFacingError(message);
  };
}
