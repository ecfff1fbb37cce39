// Streamed text, with a mark at each token where DRY acted, and at each loop.

import { element } from "./dom.js";
import { describeRepeats, explainOnDemand, wroteRepeat } from "./explanation.js";

const STEPS = { ArrowLeft: -1, ArrowRight: 1 };
const FULL_COLOUR_PENALTY = 5;

/**
 * The marks of one text share a stop of the Tab key, since there can be hundreds. The
 * arrows move among them.
 */
export class MarkGroup {
  #marks = [];
  #tabStop = null;

  create(entry, text) {
    const className = wroteRepeat(entry) ? "repeated" : "avoided";
    const mark = element("mark", { className, tabIndex: -1 }, text);
    const strength = Math.min(entry.candidates[0].penalty / FULL_COLOUR_PENALTY, 1);
    mark.style.setProperty("--strength", strength.toFixed(2));
    mark.classList.toggle("blank", /^[\r\n]*$/.test(text));
    mark.addEventListener("focus", () => this.#moveTabStop(mark));
    mark.addEventListener("keydown", (event) => this.#step(mark, event));
    explainOnDemand(mark, () => describeRepeats(entry));

    this.#marks.push(mark);
    if (!this.#tabStop) {
      this.#moveTabStop(mark);
    }
    return mark;
  }

  #moveTabStop(mark) {
    if (this.#tabStop) {
      this.#tabStop.tabIndex = -1;
    }
    mark.tabIndex = 0;
    this.#tabStop = mark;
  }

  #step(mark, event) {
    if (event.key in STEPS && !event.altKey) {
      event.preventDefault();
      const neighbour = this.#marks.indexOf(mark) + STEPS[event.key];
      this.#marks[neighbour]?.focus();
    }
  }
}

/**
 * Offsets count code points, as the server's do. What is drawn is never redrawn, so
 * focus and selection survive.
 */
export class MarkedText {
  #container;
  #group = new MarkGroup();
  #waiting = [];
  #length = 0;
  // The text after the last mark, and its offset.
  #tail = new Text();
  #tailStart = 0;

  constructor(container) {
    this.#container = container;
    container.replaceChildren(this.#tail);
  }

  /** An entry of the trace may come before its text does. */
  extend(text, entries) {
    this.#tail.appendData(text);
    this.#length += Array.from(text).length;
    this.#waiting.push(...entries);
    const hasText = (entry) => entry.text_offset + entry.text_length <= this.#length;
    while (this.#waiting.length > 0 && hasText(this.#waiting[0])) {
      this.#draw(this.#waiting.shift());
    }
  }

  /** Loops are told of at the end, so no text follows this. The mark holds none. */
  markLoop(offset, warning) {
    const mark = element("mark", { className: "loop", tabIndex: 0 });
    explainOnDemand(mark, () => [
      element("strong", {}, "Caught a loop"),
      element("p", {}, warning),
    ]);
    let remaining = offset;
    for (const node of this.#container.childNodes) {
      const characters = Array.from(node.textContent);
      if (node instanceof Text && remaining <= characters.length) {
        node.splitText(characters.slice(0, remaining).join("").length).before(mark);
        return;
      }
      remaining = Math.max(remaining - characters.length, 0);
    }
    this.#container.append(mark);
  }

  #draw(entry) {
    const characters = Array.from(this.#tail.data);
    const offset = entry.text_offset - this.#tailStart;
    // Tokens that share one character overlap, so the earlier mark may have taken it.
    const start = Math.max(offset, 0);
    const end = Math.max(offset + entry.text_length, start);

    const mark = this.#group.create(entry, characters.slice(start, end).join(""));
    this.#tail.before(characters.slice(0, start).join(""), mark);
    this.#tail.data = characters.slice(end).join("");
    this.#tailStart += end;
  }
}
