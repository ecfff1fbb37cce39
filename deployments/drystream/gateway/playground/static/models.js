// The choice among a server's models, which is hidden if it has only one.

import { byId, element } from "./dom.js";

const chooser = byId("models");

/** The chosen one stays chosen, if it is still there. */
export function showModels(names, chosen = chooser.value) {
  const optionFor = (name) => element("option", { selected: name === chosen }, name);
  chooser.replaceChildren(...names.map(optionFor));
  chooser.hidden = names.length < 2;
}

/** To be spread into a request. */
export function modelField() {
  return { model: chooser.value };
}
