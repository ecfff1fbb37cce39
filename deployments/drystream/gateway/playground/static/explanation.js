// The box that explains a mark: which repeats DRY penalised there, or what loop it is.

import { byId, counted, element } from "./dom.js";

const GAP = 8;
const LONGEST_REPEAT = 90;

const box = byId("explanation");
let explainedMark = null;

export function wroteRepeat(entry) {
  return entry.candidates.some((candidate) => candidate.id === entry.id);
}

/** `describe` gives the content of the box. */
export function explainOnDemand(mark, describe) {
  mark.addEventListener("mouseenter", () => show(mark, describe));
  mark.addEventListener("focus", () => show(mark, describe));
  mark.addEventListener("mouseleave", () => {
    if (mark !== document.activeElement) {
      leave(mark);
    }
  });
  mark.addEventListener("blur", () => leave(mark));
}

export function hideExplanation() {
  explainedMark?.removeAttribute("aria-describedby");
  explainedMark = null;
  box.hidden = true;
}

function leave(mark) {
  if (mark === explainedMark) {
    hideExplanation();
  }
}

function show(mark, describe) {
  hideExplanation();
  box.replaceChildren(...describe());
  explainedMark = mark;
  mark.setAttribute("aria-describedby", box.id);
  place();
}

export function describeRepeats(entry) {
  let title = "Avoided a repeat";
  if (wroteRepeat(entry)) {
    title = "Repeated in spite of the penalty";
  }
  const candidates = entry.candidates.map((candidate) => {
    const wasWritten = candidate.id === entry.id;
    return candidateView(candidate, wasWritten);
  });
  return [element("strong", {}, title), element("ul", {}, ...candidates)];
}

function candidateView(candidate, wasWritten) {
  const className = wasWritten ? "repeated" : "struck";
  const token = element("span", { className }, onOneLine(candidate.token));
  const matched = onOneLine(candidate.repeat).trimStart();
  const repeat = element("p", { className: "repeat" }, endOf(matched), token);

  let facts = `Penalty ${Number(candidate.penalty.toPrecision(3))}`;
  facts += ` after a match of ${counted(candidate.match_length, "token")}`;
  if (candidate.quoted_length > 0) {
    facts += `, ${candidate.quoted_length} excused as a quotation`;
  }
  return element("li", {}, repeat, element("p", { className: "quiet" }, facts));
}

function endOf(text) {
  const characters = Array.from(text);
  if (characters.length <= LONGEST_REPEAT) {
    return text;
  }
  return `…${characters.slice(-LONGEST_REPEAT).join("")}`;
}

function onOneLine(text) {
  return text.replaceAll("\n", "↵");
}

/** Below the mark if there is room. It leaves the screen only when the mark does. */
function place() {
  if (!explainedMark) {
    return;
  }
  const mark = explainedMark.getBoundingClientRect();
  const { clientWidth, clientHeight } = document.documentElement;
  box.hidden = mark.bottom < 0 || mark.top > clientHeight;
  const left = Math.min(mark.left, clientWidth - box.offsetWidth - GAP);
  let top = mark.bottom + GAP;
  if (top + box.offsetHeight > clientHeight) {
    top = mark.top - box.offsetHeight - GAP;
  }
  box.style.left = `${Math.max(left, GAP)}px`;
  box.style.top = `${Math.max(top, GAP)}px`;
}

addEventListener("scroll", place, { capture: true });
addEventListener("resize", place);
// A finger never leaves a mark as a mouse does.
addEventListener("pointerdown", (event) => {
  if (event.target !== explainedMark) {
    hideExplanation();
  }
});
addEventListener("keydown", (event) => {
  if (event.key === "Escape") {
    hideExplanation();
  }
});
