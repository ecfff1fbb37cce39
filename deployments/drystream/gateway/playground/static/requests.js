// From the form to the two requests. `defaults` are the server's, as /props gives them.

const USUAL_MULTIPLIER = 0.8;
const RANDOM_SEEDS = [-1, 2 ** 32 - 1];

/** The server's defaults, but with DRY on and a seed that keeps runs comparable. */
export function startingValues(defaults) {
  return {
    ...defaults,
    dry_multiplier: defaults.dry_multiplier || USUAL_MULTIPLIER,
    dry_penalty_last_n: defaults.dry_penalty_last_n || -1,
    seed: RANDOM_SEEDS.includes(defaults.seed) ? 1 : defaults.seed,
  };
}

export function changesFrom(defaults, settings) {
  const isChanged = ([name, x]) => JSON.stringify(x) !== JSON.stringify(defaults[name]);
  return Object.fromEntries(Object.entries(settings).filter(isChanged));
}

export function buildRequests(prompt, settings, defaults) {
  const common = {
    ...prompt.body,
    stream: true,
    stream_options: { include_usage: true },
  };
  const dry = { dry_multiplier: settings.dry_multiplier, dry_trace: true };

  // Only changes are sent: some fields choose the order of the samplers by being there
  // at all.
  for (const [name, value] of Object.entries(changesFrom(defaults, settings))) {
    const group = name.startsWith("dry_") ? dry : common;
    group[name] = value;
  }
  common.seed = seedForBoth(settings.seed);
  if (common.messages && defaults.reasoning_format === "none") {
    common.reasoning_format = "auto";
  }
  const stages = withAdaptiveStage(defaults.samplers, settings);
  // A target of 0 or 1 means off, unless the request's own order names the stage.
  if (stages !== defaults.samplers || common.adaptive_target >= 0) {
    common.samplers = stages;
  }
  if (!stages.includes("dry")) {
    dry.samplers = withDryStage(stages);
  }
  return {
    off: { route: prompt.route, body: { ...common, dry_multiplier: 0 } },
    on: { route: prompt.route, body: { ...common, ...dry } },
  };
}

/** Left to the server, a random seed would differ between the sides. */
function seedForBoth(seed) {
  if (RANDOM_SEEDS.includes(seed)) {
    return Math.floor(Math.random() * 2 ** 31);
  }
  return seed;
}

export function withDryStage(stages) {
  if (stages.includes("dry")) {
    return stages;
  }
  const afterPenalties = stages.indexOf("penalties") + 1;
  return stages.toSpliced(afterPenalties, 0, "dry");
}

export function withAdaptiveStage(stages, settings) {
  const isMissing = settings.adaptive_target >= 0 && !stages.includes("adaptive_p");
  return isMissing ? [...stages, "adaptive_p"] : stages;
}
