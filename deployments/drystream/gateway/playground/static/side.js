// One of the two columns: a request, and its reply as it streams in.

import { generate } from "./api.js";
import { offerText } from "./clipboard.js";
import { showFault } from "./controls.js";
import { curlCommand } from "./curl.js";
import { byId, counted, notice } from "./dom.js";
import { MarkedText, MarkGroup } from "./marks.js";
import { continueChat } from "./prompt.js";

const LOOP_WARNING = /^on_loop: .*, after (\d+) characters of (text|reasoning),/;

/**
 * Empties `section`, and returns the side's new content, so that a late event of an old
 * run changes nothing.
 */
export function clearSide(section) {
  const content = document.createElement("div");
  content.append(byId("side").content.cloneNode(true));
  content.querySelector("h2").textContent = section.ariaLabel;
  section.replaceChildren(content);
  return content;
}

export class Side {
  #content;
  #request;
  #reasoning;
  #answer;
  #trace = [];
  #ending = "";
  #tokenCount = null;

  constructor(section, request) {
    this.#content = clearSide(section);
    this.#request = request;
    this.#reasoning = new MarkedText(this.#find(".reasoning .output"));
    this.#answer = new MarkedText(this.#find(".answer"));

    this.#find("footer").hidden = false;
    this.#find(".copy").addEventListener("click", () => {
      offerText(this.#find(".curl"), curlCommand(request));
    });
    this.#find(".keep").hidden = true;
    this.#find(".keep").addEventListener("click", () => {
      continueChat(request.body.messages, this.#find(".answer").textContent);
    });
  }

  async run(signal) {
    this.#find(".status").textContent = "Writing…";
    try {
      for await (const event of generate(this.#request, signal)) {
        this.#take(event);
      }
    } catch (error) {
      if (signal.aborted) {
        this.#ending = "Stopped";
      } else {
        this.#ending = "Failed";
        this.#find(".notices").append(notice("error", error.message));
        showFault(error.message);
      }
    }
    this.#finish();
  }

  #find(selector) {
    return this.#content.querySelector(selector);
  }

  #take({ choices: [choice], warnings = [], usage }) {
    if (usage) {
      this.#tokenCount = usage.completion_tokens;
    }
    if (choice) {
      this.#write(choice);
    }
    if (choice?.finish_reason) {
      this.#ending = endingOf(choice);
    }
    for (const warning of warnings) {
      this.#find(".notices").append(notice("warning", warning));
      this.#markIfLoop(warning);
    }
  }

  #markIfLoop(warning) {
    const [, offset, part] = warning.match(LOOP_WARNING) ?? [];
    if (part === "reasoning") {
      this.#reasoning.markLoop(Number(offset), warning);
      this.#find(".reasoning").open = true;
    } else if (part === "text") {
      this.#answer.markLoop(Number(offset), warning);
    }
    if (part && warning.endsWith("the reply ends there")) {
      this.#ending = "Ended at a loop";
    }
  }

  #write(choice) {
    const reasoning = choice.delta?.reasoning_content ?? "";
    const answer = choice.delta?.content ?? choice.text ?? "";
    const entries = choice.dry_trace ?? [];
    this.#trace.push(...entries);
    this.#reasoning.extend(reasoning, entriesIn(entries, "reasoning"));
    this.#answer.extend(answer, entriesIn(entries, "answer"));
    if (reasoning) {
      this.#find(".reasoning").hidden = false;
    }
  }

  #finish() {
    this.#markApart(entriesIn(this.#trace, null));

    const facts = [this.#ending];
    if (this.#tokenCount !== null) {
      facts.push(counted(this.#tokenCount, "token"));
    }
    if (this.#request.body.dry_trace && this.#ending !== "Failed") {
      facts.push(counted(this.#trace.length, "mark"));
    }
    this.#find(".status").textContent = facts.join(" · ");

    const isChat = "messages" in this.#request.body;
    const hasAnswer = this.#find(".answer").textContent !== "";
    this.#find(".keep").hidden = !(isChat && hasAnswer);
  }

  /** DRY also acts where nothing is shown: at a marker, or at the reply's last token. */
  #markApart(entries) {
    const group = new MarkGroup();
    for (const entry of entries) {
      this.#find(".textless span").append(group.create(entry, ""), " ");
    }
    this.#find(".textless").hidden = entries.length === 0;
  }
}

/** `part` is "reasoning", "answer", or null for the entries that have no text. */
function entriesIn(trace, part) {
  return trace.filter((entry) => entry.part === part);
}

function endingOf({ finish_reason: reason, stop_reason: stop }) {
  if (reason === "length") {
    return "Reached the limit";
  }
  if (stop) {
    return `Ended at ${JSON.stringify(stop)}`;
  }
  return "Finished";
}
