// Talking to the server. Whatever is thrown here has a message that is fit to show.

import { askForKey, keyHeaders } from "./key.js";
import { modelField } from "./models.js";

/** Relative to the page, since the server may be behind a path prefix. */
export function urlOf(route) {
  return new URL(route, location.origin + location.pathname).href;
}

export async function fetchModels() {
  const response = await send("v1/models");
  const list = await response.json();
  return list.data;
}

export async function fetchProps() {
  const { model } = modelField();
  let route = "props";
  if (model) {
    route += `?${new URLSearchParams({ model })}`;
  }
  const response = await send(route);
  return response.json();
}

/** Without a list, the server's own breakers. */
export async function matchBreakers(breakers) {
  const body = { ...modelField(), dry_sequence_breakers: breakers };
  const response = await send("breakers", body);
  const reply = await response.json();
  return reply.breakers;
}

/** The fields of a request, each with its built-in default. */
export async function fetchFields() {
  const response = await send("openapi.json");
  const { components } = await response.json();
  return components.schemas.LlamaRequest.properties;
}

/** Throws if the server refuses one. This route checks them, and generates nothing. */
export async function checkSettings(settings) {
  await send("tokenize", { ...modelField(), ...settings });
}

/** Yields the events of a streamed reply. */
export async function* generate({ route, body }, signal) {
  const response = await send(route, body, signal);
  for await (const line of linesOf(response)) {
    if (line === "data: [DONE]") {
      return;
    }
    if (line.startsWith("data: ")) {
      const event = JSON.parse(line.slice("data: ".length));
      if (event.error) {
        throw new Error(event.error.message);
      }
      yield event;
    }
  }
  throw new Error("The connection broke before the reply was complete.");
}

/**
 * A broken connection just ends the lines: only the caller knows whether it has all
 * that it needs.
 */
async function* linesOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  while (true) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    if (done) {
      return;
    }
    const lines = (unfinished + value).split("\n");
    unfinished = lines.pop();
    yield* lines;
  }
}

async function send(route, body, signal) {
  let response = await sendOnce(route, body, signal);
  while (response.status === 401 && (await askForKey())) {
    response = await sendOnce(route, body, signal);
  }
  if (!response.ok) {
    throw new Error(await causeOf(response));
  }
  return response;
}

async function sendOnce(route, body, signal) {
  const options = { headers: keyHeaders(), signal };
  if (body) {
    options.method = "POST";
    options.headers["Content-Type"] = "application/json";
    options.body = JSON.stringify(body);
  }
  try {
    return await fetch(urlOf(route), options);
  } catch {
    throw new Error(`The server at ${urlOf(route)} cannot be reached.`);
  }
}

async function causeOf(response) {
  const text = await response.text();
  try {
    return JSON.parse(text).error.message;
  } catch {
    // Ray Serve and proxies have errors of their own, in plain text or HTML.
    return `HTTP ${response.status}: ${text.slice(0, 300)}`;
  }
}
