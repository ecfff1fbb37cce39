// What the model is asked: a conversation, or a raw text.

import { byId, element, notice, removeButton } from "./dom.js";
import { addFiles, contentOf, imageList, textAndUrls, urlsIn } from "./images.js";

const mode = byId("prompt").elements.mode;
const system = byId("system");
const earlierTurns = byId("earlier-turns");
const message = byId("message");
const attached = byId("attached");
const attach = byId("attach");
const imageFiles = byId("image-files");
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

/** Images that are already attached stay, and the server says what it makes of them. */
export function offerImages(modelSees) {
  attach.hidden = !modelSees;
}

async function attachFiles(files) {
  notices.replaceChildren();
  try {
    if (attach.hidden) {
      throw new Error("This model reads only text.");
    }
    await addFiles(attached, files);
  } catch (error) {
    notices.append(notice("error", error.message));
  }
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

function textsOf(exchange) {
  return [...exchange.querySelectorAll("textarea")].map((box) => box.value);
}

/** It has no images, since a browser's storage is too small for them. */
export function promptState() {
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
  const hasImages = mode.value === "chat" && attached.hasChildNodes();
  if (hasImages || mainBox().value.trim() !== "") {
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
  for (const exchange of earlierTurns.children) {
    const [question, reply] = textsOf(exchange);
    messages.push({ role: "user", content: contentOf(question, urlsIn(exchange)) });
    messages.push({ role: "assistant", content: reply });
  }
  messages.push({ role: "user", content: contentOf(message.value, urlsIn(attached)) });
  return { route: "v1/chat/completions", body: { messages } };
}

/** Adds a run's question and one of its replies. The other reply would replace it. */
export function continueChat(messages, reply) {
  const [question, urls] = textAndUrls(messages.at(-1).content);
  const added = addedExchanges.get(messages);
  if (added?.isConnected) {
    added.querySelectorAll("textarea")[1].value = reply;
  } else {
    const exchange = exchangeView([question, reply, urls]);
    addedExchanges.set(messages, exchange);
    earlierTurns.append(exchange);
  }
  // A next message that is being typed stays.
  if (message.value === question) {
    message.value = "";
  }
  if (String(urlsIn(attached)) === String(urls)) {
    attached.replaceChildren();
  }
  chooseMode("chat");
  message.focus();
}

/** Turns are removed in pairs, since many templates insist that the roles alternate. */
function exchangeView([question, reply, urls]) {
  const exchange = element("div", { className: "exchange stack" });
  exchange.append(turnView("User", question), imageList(urls), turnView("Assistant", reply));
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
attach.addEventListener("click", () => imageFiles.click());
imageFiles.addEventListener("change", async () => {
  await attachFiles(imageFiles.files);
  imageFiles.value = ""; // so that the same file can be chosen again
});
for (const name of ["paste", "drop"]) {
  message.addEventListener(name, (event) => {
    const { files, types } = event.clipboardData ?? event.dataTransfer;
    // A spreadsheet copies its cells as text and as a picture, and the text is meant.
    if (files.length > 0 && !types.includes("text/plain")) {
      event.preventDefault();
      attachFiles(files);
    }
  });
}
