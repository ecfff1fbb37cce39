// The settings that are one number or one choice. The server judges the values, so its
// errors name them.

import { byId, element } from "./dom.js";

// Grouped by the ID of the element that holds them. A slider covers the usual values,
// and the box beside it takes any.
const CONTROLS = {
  "dry-controls": [
    {
      name: "dry_multiplier",
      label: "Multiplier",
      slider: { min: 0, max: 3, step: 0.05 },
    },
    { name: "dry_base", label: "Base", slider: { min: 1, max: 4, step: 0.05 } },
    {
      name: "dry_allowed_length",
      label: "Allowed length",
      slider: { min: 1, max: 12, step: 1 },
    },
    { name: "dry_penalty_last_n", label: "Look back", hint: "-1 is all" },
    { name: "dry_scope", label: "Scope", choices: ["auto", "all", "reply"] },
  ],
  "sampling-controls": [
    {
      name: "temperature",
      label: "Temperature",
      slider: { min: 0, max: 2, step: 0.05 },
    },
    { name: "max_tokens", label: "Max tokens", hint: "-1 fills the context" },
    { name: "seed", label: "Seed", hint: "-1 is new each run" },
    { name: "top_k", label: "Top-k" },
    { name: "top_p", label: "Top-p" },
    { name: "min_p", label: "Min-p" },
    { name: "repeat_penalty", label: "Repeat penalty" },
    { name: "presence_penalty", label: "Presence penalty" },
    { name: "frequency_penalty", label: "Frequency penalty" },
  ],
  "llama-controls": [
    { name: "repeat_last_n", label: "Penalty window" },
    { name: "typical_p", label: "Typical-p" },
    { name: "top_n_sigma", label: "Top-n-sigma" },
    { name: "xtc_probability", label: "XTC probability" },
    { name: "xtc_threshold", label: "XTC threshold" },
  ],
};

const readers = new Map();

export function showControls(startingValues) {
  for (const [id, controls] of Object.entries(CONTROLS)) {
    const rows = [];
    for (const control of controls) {
      rows.push(buildRow(control, startingValues[control.name]));
    }
    byId(id).replaceChildren(...rows);
  }
}

export function readControls() {
  const values = {};
  for (const [name, read] of readers) {
    values[name] = read();
  }
  return values;
}

function buildRow({ name, label, hint, slider, choices }, startingValue) {
  const input = choices ? buildChoice(choices) : buildBox(startingValue);
  input.id = name;
  input.value = startingValue;
  input.setAttribute("form", "prompt"); // so that Enter runs

  const caption = element("label", { htmlFor: name, title: name }, label);
  const row = element("div", { className: "control" }, caption);
  if (hint) {
    row.append(element("span", { id: `${name}-hint`, className: "quiet" }, hint));
    input.setAttribute("aria-describedby", `${name}-hint`);
  }
  if (slider) {
    row.append(buildSlider(input, label, slider));
  }
  row.append(input);

  const read = () => valueOf(input.value.trim(), startingValue);
  readers.set(name, read);
  row.addEventListener("input", () => {
    row.classList.toggle("changed", read() !== startingValue);
  });
  return row;
}

function buildChoice(choices) {
  return element("select", {}, ...choices.map((choice) => new Option(choice)));
}

function buildBox(startingValue) {
  return element("input", {
    placeholder: startingValue,
    autocomplete: "off",
    spellcheck: false,
  });
}

function buildSlider(box, label, range) {
  const ariaLabel = `${label} slider`;
  const slider = element("input", { type: "range", ...range, ariaLabel });
  slider.value = box.value;
  slider.addEventListener("input", () => {
    box.value = slider.value;
  });
  box.addEventListener("input", () => {
    slider.value = box.value || box.placeholder;
  });
  return slider;
}

function valueOf(typed, startingValue) {
  if (typed === "") {
    return startingValue;
  }
  const number = Number(typed);
  if (Math.abs(number) <= Number.MAX_SAFE_INTEGER) {
    return number;
  }
  // Anything else goes as typed: a choice, a seed that JavaScript would round, or a
  // mistake.
  return typed;
}
