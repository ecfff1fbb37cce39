// The settings that are one number or one choice. The server judges the values, so its
// errors name them.

import { checkSettings } from "./api.js";
import { byId, element } from "./dom.js";
import { STAGE_CONTROLS } from "./stages.js";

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
  "loop-controls": [
    { name: "on_loop", label: "On a loop", choices: ["ignore", "stop", "recover"] },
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
  "llama-controls": STAGE_CONTROLS,
};

const rows = new Map();

/** `changes` is what `changedControls` gave. */
export function showControls(startingValues, changes) {
  for (const [id, controls] of Object.entries(CONTROLS)) {
    byId(id).replaceChildren();
    for (const control of controls) {
      const { name } = control;
      rows.set(name, new Row(control, startingValues[name], changes[name]));
      byId(id).append(rows.get(name).view);
    }
  }
}

export function readControls() {
  return Object.fromEntries([...rows].map(([name, row]) => [name, row.value]));
}

export function changedControls() {
  const changed = [...rows].filter(([, row]) => row.isChanged);
  return Object.fromEntries(changed.map(([name, row]) => [name, row.value]));
}

/** Shows a server's error at the control that it begins by naming, if there is one. */
export function showFault(message) {
  const [, name, reason] = message.match(/^(\w+): (.*)/s) ?? [];
  rows.get(name)?.showFault(reason);
}

class Row {
  #input;
  #fault;
  #startingValue;

  constructor({ name, label, hint, slider, choices }, startingValue, value) {
    const input = choices ? buildChoice(choices) : buildBox(startingValue);
    input.id = name;
    input.value = value ?? startingValue;
    input.setAttribute("form", "prompt"); // so that Enter runs
    input.setAttribute("aria-describedby", `${name}-hint ${name}-fault`);
    this.#input = input;
    this.#startingValue = startingValue;
    this.#fault = element("p", { id: `${name}-fault`, className: "fault" });

    const caption = element("label", { htmlFor: name, title: name }, label);
    const line = element("div", { className: "control" }, caption);
    if (hint) {
      line.append(element("span", { id: `${name}-hint`, className: "quiet" }, hint));
    }
    if (slider) {
      line.append(buildSlider(input, label, slider));
    }
    line.append(input);
    this.view = element("div", {}, line, this.#fault);

    this.#refresh();
    line.addEventListener("input", () => this.#refresh());
    input.addEventListener("change", () => this.#check());
  }

  get value() {
    return valueOf(this.#input.value.trim(), this.#startingValue);
  }

  get isChanged() {
    return this.value !== this.#startingValue;
  }

  showFault(reason) {
    this.#fault.textContent = reason;
    this.#input.ariaInvalid = "true";
    this.view.closest("details")?.setAttribute("open", "");
  }

  #refresh() {
    this.view.classList.toggle("changed", this.isChanged);
    this.#fault.textContent = "";
    this.#input.ariaInvalid = null;
  }

  async #check() {
    const { value } = this;
    try {
      await checkSettings({ [this.#input.id]: value });
    } catch (error) {
      if (value === this.value) {
        showFault(error.message);
      }
    }
  }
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
