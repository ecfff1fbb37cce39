// What the model is asked: a conversation, or a raw text.

import { byId, element, removeButton } from "./dom.js";

const ROLE_NAMES = { user: "User", assistant: "Assistant" };

const mode = byId("prompt").elements.mode;
const earlierTurns = byId("earlier-turns");
const message = byId("message");

export function chooseMode(name) {
  mode.value = name;
  byId("chat").hidden = name !== "chat";
  byId("completion").hidden = name !== "completion";
}

/** The route, and the part of the body that holds the prompt. */
export function readPrompt() {
  if (mode.value === "completion") {
    return { route: "v1/completions", body: { prompt: byId("raw-prompt").value } };
  }
  const messages = [];
  if (byId("system").value) {
    messages.push({ role: "system", content: byId("system").value });
  }
  for (const turn of earlierTurns.querySelectorAll("textarea")) {
    messages.push({ role: turn.dataset.role, content: turn.value });
  }
  messages.push({ role: "user", content: message.value });
  return { route: "v1/chat/completions", body: { messages } };
}

/** Makes the messages that were sent, and the reply to them, the chat so far. */
export function continueChat(messages, reply) {
  const turns = messages.filter((turn) => turn.role !== "system");
  turns.push({ role: "assistant", content: reply });

  earlierTurns.replaceChildren();
  for (let index = 0; index < turns.length; index += 2) {
    earlierTurns.append(exchangeView(turns[index], turns[index + 1]));
  }
  // A next message that is being typed stays.
  if (message.value === messages.at(-1).content) {
    message.value = "";
  }
  chooseMode("chat");
  message.focus();
}

/** Turns are removed in pairs, since many templates insist that the roles alternate. */
function exchangeView(question, reply) {
  const turns = [turnView(question), turnView(reply)];
  const exchange = element("div", { className: "exchange stack" }, ...turns);
  const remove = () => {
    exchange.remove();
    message.focus();
  };
  exchange.append(removeButton("this exchange", remove));
  return exchange;
}

function turnView({ role, content }) {
  const box = element("textarea", { rows: 2, value: content });
  box.dataset.role = role;
  return element("label", { className: "turn" }, ROLE_NAMES[role], box);
}

for (const button of mode) {
  button.addEventListener("change", () => chooseMode(button.value));
}
