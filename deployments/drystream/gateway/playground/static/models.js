// The choice among a server's models, which is hidden if only one generates text.

import { byId, element } from "./dom.js";

const chooser = byId("models");
let needsName = false;

/** The chosen one stays chosen, if it is still there. */
export function showModels(listed, chosen = chooser.value) {
  const models = listed.filter((model) => !model.alias_of);
  // A model that is still being deployed has no `meta`.
  const generates = (model) => (model.meta?.kind ?? "generation") === "generation";
  const names = models.filter(generates).map((model) => model.id);
  if (names.length === 0 && models.length > 0) {
    throw new Error("The playground needs a model that generates text.");
  }
  const optionFor = (name) => element("option", { selected: name === chosen }, name);
  chooser.replaceChildren(...names.map(optionFor));
  chooser.hidden = names.length < 2;
  needsName = models.length > 1;
}

/** To be spread into a request. */
export function modelField() {
  return needsName ? { model: chooser.value } : {};
}
