// Loads the server's defaults, and runs the prompt on both sides.

import {
  checkSettings,
  fetchFields,
  fetchModels,
  fetchProps,
  matchBreakers,
} from "./api.js";
import { offerText } from "./clipboard.js";
import { configText } from "./config.js";
import { changedControls, readControls, showControls, showFault } from "./controls.js";
import { byId, counted, notice } from "./dom.js";
import { hideExplanation } from "./explanation.js";
import { addTypedEntries, readLists, showLists } from "./lists.js";
import { recall, remember } from "./memory.js";
import { modelField, showModels } from "./models.js";
import {
  checkPrompt,
  offerImages,
  promptState,
  readPrompt,
  showPrompt,
} from "./prompt.js";
import { buildRequests, changesFrom, startingValues } from "./requests.js";
import { clearSide, Side } from "./side.js";

const main = document.querySelector("main");
const pageNotices = byId("page-notices");

let defaults = null;
let modelName = null;
let currentRun = null;

/** Also what Reset does, since a server's defaults can change while it runs. */
async function loadSettings() {
  const saved = main.hidden ? recall() : {};
  pageNotices.replaceChildren();
  byId("retry").hidden = true;
  try {
    showModels(await fetchModels(), saved.model);
    const props = await fetchProps();
    // Token IDs mean something else to another model.
    const isSameModel = saved.model === props.model_alias;
    await showSettings(props, isSameModel ? saved : {});
    showPage(props, saved.prompt);
    save();
  } catch (error) {
    pageNotices.append(notice("error", error.message));
    byId("retry").hidden = false;
    byId("retry").focus();
  }
}

async function showSettings(props, { controls = {}, lists = {} }) {
  const { params } = props.default_generation_settings;
  const breakerMatches = await matchBreakers(lists.dry_sequence_breakers).catch(() => {
    return matchBreakers(); // the server's limits may have changed since they were saved
  });
  defaults = params;
  modelName = props.model_alias;
  showControls(startingValues(defaults), controls);
  showLists(breakerMatches, lists.stop ?? defaults.stop);
}

function showPage(props, savedPrompt) {
  const size = counted(props.default_generation_settings.n_ctx, "token");
  byId("model").textContent = `${props.model_alias} · ${size} of context`;
  offerImages(props.modalities.vision);
  if (props.config_error) {
    const message = `The server refused its newest settings: ${props.config_error}`;
    pageNotices.append(notice("warning", message));
  }
  if (main.hidden) {
    main.hidden = false;
    showPrompt(savedPrompt ?? { mode: props.chat_template ? "chat" : "completion" });
  }
}

/** Only changes are kept, so the rest follows the server's defaults. */
function save() {
  if (main.hidden) {
    return;
  }
  remember({
    model: modelName,
    controls: changedControls(),
    lists: changesFrom(defaults, readLists()),
    prompt: promptState(),
  });
}

async function runBoth() {
  if (!checkPrompt()) {
    return;
  }
  currentRun?.abort();
  const run = new AbortController();
  currentRun = run;
  hideExplanation();
  byId("stop").disabled = false;

  if ((await addTypedEntries()) && run === currentRun) {
    const prompt = readPrompt();
    Object.assign(prompt.body, modelField());
    const settings = { ...readControls(), ...readLists() };
    const { off, on } = buildRequests(prompt, settings, defaults);
    const sides = [new Side(byId("off"), off), new Side(byId("on"), on)];
    await Promise.all(sides.map((side) => side.run(run.signal)));
  }
  if (run === currentRun) {
    disableStop();
  }
}

function disableStop() {
  if (document.activeElement === byId("stop")) {
    byId("run").focus(); // a disabled button would lose the keyboard's place
  }
  byId("stop").disabled = true;
}

async function copyAsConfig() {
  byId("config").hidden = true;
  byId("config-notices").replaceChildren();
  if (!(await addTypedEntries())) {
    return;
  }
  const { dry_sequence_breakers: breakers, stop } = readLists();
  const settings = { ...readControls(), stop };
  try {
    await checkSettings(settings);
    const text = configText({
      settings,
      breakers: await matchBreakers(breakers),
      defaults,
      fields: await fetchFields(),
    });
    await offerText(byId("config"), text);
  } catch (error) {
    byId("config-notices").append(notice("error", error.message));
    showFault(error.message);
  }
}

byId("prompt").addEventListener("submit", (event) => {
  event.preventDefault();
  runBoth();
});
addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey) && !main.hidden) {
    event.preventDefault();
    runBoth();
  }
});
main.addEventListener("input", save);
main.addEventListener("click", save);
byId("stop").addEventListener("click", () => currentRun.abort());
byId("copy-config").addEventListener("click", copyAsConfig);
byId("reset").addEventListener("click", loadSettings);
byId("models").addEventListener("change", loadSettings);
byId("retry").addEventListener("click", loadSettings);

clearSide(byId("off"));
clearSide(byId("on"));
loadSettings();
