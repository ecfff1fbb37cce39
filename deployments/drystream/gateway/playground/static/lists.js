// The settings that are lists: stops, and breakers with the tokens that they match.

import { matchBreakers } from "./api.js";
import { byId, counted, element, notice, removeButton } from "./dom.js";

const ESCAPES = { "\\n": "\n", "\\t": "\t", "\\r": "\r", "\\\\": "\\" };

class EditableList {
  #rows = new Map();
  #list;
  #form;
  #onEntry;

  /** `onEntry` gets what was typed into the form, and tells whether it took it. */
  constructor(list, form, onEntry) {
    this.#list = list;
    this.#form = form;
    this.#onEntry = onEntry;
    form.addEventListener("submit", (event) => {
      event.preventDefault();
      this.addTyped();
    });
  }

  /** False if what stands in the form was refused. */
  async addTyped() {
    const input = this.#form.elements.entry;
    const typed = input.value;
    if (typed === "") {
      return true;
    }
    if (!(await this.#onEntry(typed))) {
      input.focus();
      return false;
    }
    if (input.value === typed) {
      input.value = "";
    }
    input.dispatchEvent(new Event("input", { bubbles: true })); // the page saves on it
    return true;
  }

  get values() {
    return [...this.#rows.keys()];
  }

  add(value, view) {
    if (this.#rows.has(value)) {
      return;
    }
    const button = removeButton(JSON.stringify(value), () => this.#remove(value));
    const row = element("li", {}, view, button);
    this.#rows.set(value, row);
    this.#list.append(row);
  }

  clear() {
    this.#rows.clear();
    this.#list.replaceChildren();
    this.#form.elements.entry.value = "";
  }

  #remove(value) {
    this.#rows.get(value).remove();
    this.#rows.delete(value);
    this.#form.elements.entry.focus(); // the button that had the focus is gone
  }
}

const breakerForm = byId("add-breaker");
const breakerNotices = byId("breaker-notices");
const breakers = new EditableList(byId("breakers"), breakerForm, addBreaker);
const stops = new EditableList(byId("stops"), byId("add-stop"), addStop);

export function showLists(breakerMatches, stopTexts) {
  stops.clear();
  for (const stop of stopTexts) {
    stops.add(stop, quoted(stop));
  }
  breakers.clear();
  breakerNotices.replaceChildren();
  showBreakers(breakerMatches);
}

/** An entry counts even if Add was not pressed. False if one is refused. */
export async function addTypedEntries() {
  return (await stops.addTyped()) && breakers.addTyped();
}

export function readLists() {
  return { dry_sequence_breakers: breakers.values, stop: stops.values };
}

function addStop(typed) {
  const stop = readEscapes(typed);
  stops.add(stop, quoted(stop));
  return true;
}

async function addBreaker(typed) {
  breakerNotices.replaceChildren();
  try {
    const isToken = breakerForm.elements.kind.value === "token";
    const breaker = isToken ? readTokenId(typed) : readEscapes(typed);
    // The whole list is sent, because some limits are on all breakers together.
    const matches = await matchBreakers([...breakers.values, breaker]);
    showBreakers(matches.filter((match) => match.breaker === breaker));
    return true;
  } catch (error) {
    breakerNotices.append(notice("error", error.message));
    return false;
  }
}

function readEscapes(typed) {
  return typed.replace(/\\[ntr\\]/g, (escape) => ESCAPES[escape]);
}

function readTokenId(typed) {
  if (!/^\d{1,15}$/.test(typed.trim())) {
    throw new Error(`${JSON.stringify(typed)} is not a token ID.`);
  }
  return Number(typed);
}

function showBreakers(matches) {
  for (const match of matches) {
    const isToken = typeof match.breaker === "number";
    const view = isToken ? tokenBreakerView(match) : textBreakerView(match);
    breakers.add(match.breaker, view);
  }
}

function tokenBreakerView({ tokens: [token] }) {
  const note = element("span", { className: "quiet" }, `token ${token.id}`);
  return element("div", {}, quoted(token.piece), " ", note);
}

function textBreakerView(match) {
  let counts = `in ${counted(match.token_count, "token")}`;
  if (match.sequence_count > 0) {
    counts += `, ${counted(match.sequence_count, "sequence")}`;
  }
  const note = element("span", { className: "quiet" }, counts);
  const summary = element("summary", {}, quoted(match.breaker), " ", note);

  const examples = [...match.tokens.map((token) => [token]), ...match.sequences];
  const list = element("ul", { className: "tokens" }, ...examples.map(sequenceView));
  const unlisted = match.token_count + match.sequence_count - examples.length;
  if (unlisted > 0) {
    const more = `and ${unlisted.toLocaleString("en")} more`;
    list.append(element("li", { className: "quiet" }, more));
  }
  return element("details", {}, summary, list);
}

function sequenceView(tokens) {
  const row = element("li");
  for (const token of tokens) {
    row.append(quoted(token.piece), element("small", {}, String(token.id)));
  }
  return row;
}

function quoted(text) {
  return element("code", {}, JSON.stringify(text));
}
