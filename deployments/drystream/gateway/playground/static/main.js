// Loads the server's defaults, and runs the prompt on both sides.

import { fetchModelNames, fetchProps, matchBreakers } from "./api.js";
import { readControls, showControls } from "./controls.js";
import { byId, counted, notice } from "./dom.js";
import { hideExplanation } from "./explanation.js";
import { readLists, showLists } from "./lists.js";
import { modelField, showModels } from "./models.js";
import { chooseMode, readPrompt } from "./prompt.js";
import { buildRequests, startingValues } from "./requests.js";
import { clearSide, Side } from "./side.js";

const main = document.querySelector("main");
const pageNotices = byId("page-notices");

let defaults = null;
let currentRun = null;

/** Also what Reset does, since a server's defaults can change while it runs. */
async function loadSettings() {
  pageNotices.replaceChildren();
  byId("retry").hidden = true;
  try {
    showModels(await fetchModelNames());
    const props = await fetchProps();
    const breakerMatches = await matchBreakers();
    showSettings(props, breakerMatches);
  } catch (error) {
    pageNotices.append(notice("error", error.message));
    byId("retry").hidden = false;
    byId("retry").focus();
  }
}

function showSettings(props, breakerMatches) {
  const { params, n_ctx: context } = props.default_generation_settings;
  defaults = params;
  showControls(startingValues(defaults));
  showLists(breakerMatches);
  const size = counted(context, "token");
  byId("model").textContent = `${props.model_alias} · ${size} of context`;
  if (props.config_error) {
    const message = `The server refused its newest settings: ${props.config_error}`;
    pageNotices.append(notice("warning", message));
  }
  if (main.hidden) {
    main.hidden = false;
    if (props.chat_template) {
      chooseMode("chat");
      byId("message").focus();
    } else {
      chooseMode("completion");
      byId("raw-prompt").focus();
    }
  }
}

async function runBoth() {
  currentRun?.abort();
  const run = new AbortController();
  currentRun = run;
  hideExplanation();
  byId("stop").disabled = false;

  const prompt = readPrompt();
  Object.assign(prompt.body, modelField());
  const settings = { ...readControls(), ...readLists() };
  const { off, on } = buildRequests(prompt, settings, defaults);
  const sides = [new Side(byId("off"), off), new Side(byId("on"), on)];
  await Promise.all(sides.map((side) => side.run(run.signal)));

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
byId("stop").addEventListener("click", () => currentRun.abort());
byId("reset").addEventListener("click", loadSettings);
byId("models").addEventListener("change", loadSettings);
byId("retry").addEventListener("click", loadSettings);

clearSide(byId("off"));
clearSide(byId("on"));
loadSettings();
