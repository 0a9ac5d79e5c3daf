// Whatever comes from the server enters the page as text nodes, and never as markup.

import { drawMachines } from "./machines.js";
import { ask, askForKey, button, byId, keepFresh, make, post, spell } from "./page.js";

const POLL_MS = 1000;
const HISTORY = 120;

/** The model whose ring is shown. Null: the one that was used last. */
let chosen = null;

// The models

function describeModel({ name, state, problem, requests, progress, stages = [], context_tokens }) {
  const memory = stages.reduce((sum, stage) => sum + stage.memory_bytes, 0);
  const place = stages.length > 1 ? `${stages.length} stages` : "whole";
  const share = progress?.total_bytes ? `, ${Math.round((100 * progress.done_bytes) / progress.total_bytes)}%` : "";
  let note = problem;
  if (progress) note = progress.activity + share;
  if (!problem && stages.length) note = `${place}, ${spell.bytes(memory)}, context ${context_tokens}, ${requests} in use`;
  const [label, route] = state === "unloaded" ? ["Load", "models/load"] : ["Unload", "models/unload"];
  return make(
    "li",
    {},
    stages.length ? button(name, () => refresh((chosen = name))) : make("span", {}, name),
    make("span", { class: `pill ${problem ? "bad" : state === "loaded" ? "good" : ""}` }, state),
    make("span", { class: "note" }, note),
    button(label, () => post(route, { model: name }).finally(refresh)),
  );
}

let shownModels = "";

function drawModels(models) {
  // A click is lost if its button is replaced meanwhile.
  if (shownModels === (shownModels = JSON.stringify(models))) return;
  const loadedFirst = models.toSorted((a, b) => (a.state === "unloaded") - (b.state === "unloaded"));
  byId("model-list").replaceChildren(...loadedFirst.map(describeModel));
}

/** What to do about each thing that is wrong. */
function advise({ models, workers, stages }, joined) {
  const advice = workers
    .filter((one) => one.state === "missing")
    .map(({ address, problem }) => {
      if (/key/.test(problem)) return `Give ${address} and this server the same --cluster-key.`;
      if (/protocol|release|llama\.cpp/.test(problem)) return `Run the same release of Baton on ${address} as here.`;
      if (/another head|in use|busy/.test(problem)) return `Stop the other server that uses ${address}.`;
      if (joined.includes(address)) return `Wake ${address}, and run \`baton worker --rejoin\` there; or remove it below.`;
      return `Wake the machine ${address}, and run \`baton worker --listen ${address}\` there, with the --cluster-key if this server has one.`;
    });
  if (!models.length) advice.push("There is no model yet. Get one with `baton pull hf:owner/name`.");
  for (const { name, state, problem } of models) {
    if (state === "unloaded" && problem) advice.push(`${name} did not load. Mend what its row says, and load it again.`);
  }
  if (stages.some((stage) => stage.relayed))
    advice.push("Two workers cannot reach each other, which costs speed. Open their ports to each other.");
  return advice;
}

// The ring

const colourOf = (stage, index) => (stage.state === "ready" ? `c${index % 4}` : stage.state);

function drawRing({ stages, requests, kv_tokens: kv }) {
  const radius = 88;
  const layers = stages.at(-1).layers[1];
  const arcs = stages.flatMap((stage, index) => {
    const [from, to] = stage.layers;
    // The members of a group share their layers' arc.
    const members = stages.filter((other) => other.layers[0] === from);
    const size = (to - from) / members.length;
    const start = from + size * members.indexOf(stage);
    const angle = (Math.PI * (2 * start + size)) / layers;
    const arc = make("circle", {
      class: colourOf(stage, index),
      r: radius,
      pathLength: layers,
      transform: "rotate(-90)",
      "stroke-dasharray": `${size - (members.at(-1) === stage ? layers / 200 : 0)} ${layers}`,
      "stroke-dashoffset": -start,
    });
    const place = { x: radius * Math.sin(angle), y: -radius * Math.cos(angle) };
    return [arc, make("text", place, index)];
  });
  const lines = [
    `${requests.running} running`,
    `${requests.queued} queued`,
    `KV ${Math.round((100 * kv.used) / kv.total)}% in use`,
  ].map((line, index) => make("text", { class: "middle", y: 18 * (index - 1) }, line));
  byId("ring").replaceChildren(...arcs, ...lines);
}

function describeStage(stage, index, stages) {
  const pair = (tag, name, value) => make(tag, {}, make("span", {}, name), make("span", {}, value));
  const bar = (share) => {
    const filled = make("div", {});
    filled.style.width = `${100 * Math.min(1, share)}%`;
    return make("div", { class: "bar" }, filled);
  };
  const { layers, memory_bytes: used, memory_limit_bytes: limit } = stage;
  const isShared = stages.some((other) => other !== stage && other.layers[0] === layers[0]);
  const link = spell.time(stage.link_seconds) + (stage.relayed ? ", relayed" : "");
  return make(
    "div",
    { class: `stage ${colourOf(stage, index)}` },
    pair("h3", `${index} · ${stage.address}`, stage.state),
    pair("p", isShared ? "A share of layers" : "Layers", `${layers[0]} to ${layers[1] - 1}`),
    pair("p", "Link", link),
    pair("p", "Busy", `${Math.round(100 * stage.busy_share)}%`),
    bar(stage.busy_share),
    pair("p", "Memory", `${spell.bytes(used)} of ${spell.bytes(limit)}`),
    bar(used / limit),
    pair("p", stage.device, ""),
  );
}

function describeOther({ address, state, problem }) {
  return make("li", {}, `${address} is ${state === "spare" ? "a spare" : state}`, problem && `: ${problem}`);
}

// Charts and requests

/** `series` maps names to values, the latest last. They share one scale. */
function drawChart(id, series, width) {
  const top = Math.max(1, ...Object.values(series).flat());
  const named = Object.entries(series);
  const lines = named.map(([, values], index) => {
    const points = values.map((value, i) => `${width - values.length + i},${98 - (96 * value) / top}`);
    // A lone point is drawn as a line of no length.
    return make("polyline", { class: `c${index}`, points: [...points, ...points.slice(-1)].join(" ") });
  });
  const legend = named.map(([name, values], index) =>
    make("span", { class: `c${index}` }, `${name} ${spell.number(values.at(-1) ?? 0)}`),
  );
  byId(id).replaceChildren(
    make("div", { class: "legend" }, make("span", {}, `top ${spell.number(top)}`), ...legend),
    make("svg", { class: "chart", viewBox: `0 0 ${width - 0.9} 100`, preserveAspectRatio: "none" }, ...lines),
  );
}

const samples = [];

function drawThroughput(cluster) {
  samples.push({ ...cluster, at: performance.now() / 1000 });
  if (samples.length > HISTORY) samples.shift();
  const rates = (name) =>
    samples.slice(1).map((now, i) => Math.max(0, now[name] - samples[i][name]) / (now.at - samples[i].at));
  const series = { computed: rates("tokens_computed"), generated: rates("tokens_generated") };
  drawChart("throughput", series, Math.max(30, samples.length - 1));
}

function drawRequests(requests) {
  const answered = requests.filter((one) => one.first_token_seconds !== null).reverse();
  const later = (one) => (one.seconds - one.first_token_seconds) / (one.generated_tokens - 1);
  const series = answered.length
    ? {
        "first token": answered.map((one) => 1000 * one.first_token_seconds),
        "each later one": answered.filter((one) => one.generated_tokens > 1).map((one) => 1000 * later(one)),
      }
    : { "whole request": requests.map((one) => 1000 * one.seconds).reverse() };
  drawChart("latency", series, Math.max(10, Object.values(series)[0].length));

  const rows = requests.map((one) => {
    const counts = [one.prompt_tokens, one.cached_tokens, one.generated_tokens];
    const times = [one.first_token_seconds, one.seconds].map(spell.time);
    return make(
      "tr",
      { title: one.request_id },
      make("td", {}, new Date(1000 * one.started_at).toLocaleTimeString()),
      make("td", { class: one.outcome }, one.outcome),
      ...[...counts, ...times].map((value) => make("td", {}, value)),
    );
  });
  byId("requests").replaceChildren(...rows);
}

// The page's state

function showState(state, look, problem = "", { progress, advice = [] } = {}) {
  byId("state").textContent = state;
  byId("state").className = `pill ${look}`;
  byId("notice").hidden = !problem && !advice.length;
  byId("advice").replaceChildren(...advice.map((text) => make("li", {}, text)));
  byId("problem").textContent = problem;
  const bar = byId("progress");
  bar.hidden = !progress;
  if (progress?.total_bytes) {
    bar.value = progress.done_bytes / progress.total_bytes;
    byId("problem").append(`, ${spell.bytes(progress.done_bytes)} of ${spell.bytes(progress.total_bytes)}`);
  } else {
    bar.removeAttribute("value");
  }
}

function showSections({ live, models }) {
  for (const section of document.querySelectorAll(".live")) section.hidden = !live;
  byId("model-box").hidden = !models;
  byId("key-form").hidden = true;
}

async function refresh() {
  const joined = await drawMachines();
  try {
    const query = chosen === null ? "" : `?model=${encodeURIComponent(chosen)}`;
    const [cluster, requests] = await Promise.all([ask(`v1/cluster${query}`), ask("v1/requests")]);
    const live = cluster.stages.length > 0;
    showSections({ live, models: cluster.models.length > 1 || !live });
    const state = cluster.problem ? ["not serving", "bad"] : ["serving", "good"];
    showState(...state, cluster.problem, { advice: advise(cluster, joined) });
    drawModels(cluster.models);
    if (byId("model").textContent !== cluster.model) samples.length = 0;
    byId("model").textContent = live ? cluster.model : "";
    if (!live) {
      chosen = null;
      return;
    }
    drawRing(cluster);
    byId("stages").replaceChildren(...cluster.stages.map(describeStage));
    byId("others").replaceChildren(...cluster.workers.filter((one) => one.state !== "serving").map(describeOther));
    drawThroughput(cluster);
    drawRequests(requests.data.filter((one) => one.model === cluster.model));
  } catch (error) {
    chosen = null;
    if (error.status === 401) {
      showSections({});
      showState("locked", "");
      askForKey();
    } else if (error.progress) {
      showSections({});
      showState("loading", "", error.progress.activity, error);
    } else {
      const advice = ["See whether `baton serve` still runs, and read its log."];
      showState("unreachable", "bad", `The server does not answer: ${error.message}`, { advice });
    }
  }
}

keepFresh(refresh, POLL_MS);
