// What the model is asked: a conversation, or a raw text.

import { byId, element, notice, removeButton } from "./dom.js";

const mode = byId("prompt").elements.mode;
const system = byId("system");
const earlierTurns = byId("earlier-turns");
const message = byId("message");
const rawPrompt = byId("raw-prompt");
const notices = byId("prompt-notices");

// The exchange that each run has added, by the run's messages.
const addedExchanges = new WeakMap();

function chooseMode(name) {
  mode.value = name;
  byId("chat").hidden = name !== "chat";
  byId("completion").hidden = name !== "completion";
}

function mainBox() {
  return mode.value === "chat" ? message : rawPrompt;
}

/** Takes what `promptState` gave, or a part of it. */
export function showPrompt(state) {
  chooseMode(state.mode);
  system.value = state.system ?? "";
  earlierTurns.replaceChildren(...(state.exchanges ?? []).map(exchangeView));
  message.value = state.message ?? "";
  rawPrompt.value = state.rawPrompt ?? "";
  mainBox().focus();
}

export function promptState() {
  const textsOf = (view) => [...view.querySelectorAll("textarea")].map((x) => x.value);
  return {
    mode: mode.value,
    system: system.value,
    exchanges: [...earlierTurns.children].map(textsOf),
    message: message.value,
    rawPrompt: rawPrompt.value,
  };
}

/** False if there is nothing to send, which it then says. */
export function checkPrompt() {
  notices.replaceChildren();
  if (mainBox().value.trim() !== "") {
    return true;
  }
  const what = mode.value === "chat" ? "message" : "prompt";
  notices.append(notice("error", `Type a ${what} first.`));
  mainBox().focus();
  return false;
}

/** The route, and the part of the body that holds the prompt. */
export function readPrompt() {
  if (mode.value === "completion") {
    return { route: "v1/completions", body: { prompt: rawPrompt.value } };
  }
  const messages = [];
  if (system.value) {
    messages.push({ role: "system", content: system.value });
  }
  for (const [question, reply] of promptState().exchanges) {
    messages.push({ role: "user", content: question });
    messages.push({ role: "assistant", content: reply });
  }
  messages.push({ role: "user", content: message.value });
  return { route: "v1/chat/completions", body: { messages } };
}

/** Adds a run's question and one of its replies. The other reply would replace it. */
export function continueChat(messages, reply) {
  const question = messages.at(-1).content;
  const added = addedExchanges.get(messages);
  if (added?.isConnected) {
    added.querySelectorAll("textarea")[1].value = reply;
  } else {
    const exchange = exchangeView([question, reply]);
    addedExchanges.set(messages, exchange);
    earlierTurns.append(exchange);
  }
  // A next message that is being typed stays.
  if (message.value === question) {
    message.value = "";
  }
  chooseMode("chat");
  message.focus();
}

/** Turns are removed in pairs, since many templates insist that the roles alternate. */
function exchangeView([question, reply]) {
  const turns = [turnView("User", question), turnView("Assistant", reply)];
  const exchange = element("div", { className: "exchange stack" }, ...turns);
  const remove = () => {
    exchange.remove();
    message.focus();
  };
  exchange.append(removeButton("this exchange", remove));
  return exchange;
}

function turnView(speaker, content) {
  const box = element("textarea", { rows: 2, value: content });
  return element("label", { className: "turn" }, speaker, box);
}

for (const button of mode) {
  button.addEventListener("change", () => chooseMode(button.value));
}
byId("prompt").addEventListener("input", () => notices.replaceChildren());
