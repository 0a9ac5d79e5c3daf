// Whatever comes from the server enters the page as text nodes, and never as markup.

const POLL_MS = 1000;
const HISTORY = 120;
const SVG_TAGS = new Set(["svg", "circle", "text", "polyline"]);

const byId = (id) => document.getElementById(id);

function make(tag, attributes, ...children) {
  const node = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

const spell = {
  number: (value) => (value >= 100 ? value.toFixed(0) : Number(value.toPrecision(2)).toString()),
  bytes: (count) =>
    count >= 2 ** 30 ? `${(count / 2 ** 30).toFixed(1)} GiB` : `${(count / 2 ** 20).toFixed(0)} MiB`,
  time(seconds) {
    if (seconds === null) return "–";
    return seconds < 1 ? `${spell.number(1000 * seconds)} ms` : `${seconds.toFixed(1)} s`;
  },
};

// The server

/** Throws an error with the reply's `status` and `progress` unless it succeeds. */
async function call(path, options = {}) {
  const key = sessionStorage.getItem("key");
  const reply = await fetch(path, { ...options, headers: key ? { "x-api-key": key } : {} });
  if (reply.ok) return reply;
  const body = await reply.json().catch(() => ({}));
  const error = new Error(body.error?.message ?? `HTTP ${reply.status}`);
  throw Object.assign(error, { status: reply.status, progress: body.progress });
}

async function* events(reply) {
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let pending = "", part; !(part = await reader.read()).done; ) {
    const lines = (pending + part.value).split("\n");
    pending = lines.pop();
    for (const line of lines) {
      if (line.startsWith("data: {")) yield JSON.parse(line.slice("data: ".length));
    }
  }
}

// The ring

const colourOf = (stage, index) => (stage.state === "ready" ? `c${index % 4}` : stage.state);

function drawRing({ stages, requests, kv_tokens: kv }) {
  const radius = 88;
  const layers = stages.at(-1).layers[1];
  const arcs = stages.flatMap((stage, index) => {
    const [from, to] = stage.layers;
    const angle = (Math.PI * (from + to)) / layers;
    const arc = make("circle", {
      class: colourOf(stage, index),
      r: radius,
      pathLength: layers,
      transform: "rotate(-90)",
      "stroke-dasharray": `${to - from - layers / 200} ${layers}`,
      "stroke-dashoffset": -from,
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

function describeStage(stage, index) {
  const pair = (tag, name, value) => make(tag, {}, make("span", {}, name), make("span", {}, value));
  const bar = (share) => {
    const filled = make("div", {});
    filled.style.width = `${100 * Math.min(1, share)}%`;
    return make("div", { class: "bar" }, filled);
  };
  const { layers, memory_bytes: used, memory_limit_bytes: limit } = stage;
  const link = spell.time(stage.link_seconds) + (stage.relayed ? ", relayed" : "");
  return make(
    "div",
    { class: `stage ${colourOf(stage, index)}` },
    pair("h3", `${index} · ${stage.address}`, stage.state),
    pair("p", "Layers", `${layers[0]} to ${layers[1] - 1}`),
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

function showState(state, look, problem = "", progress = undefined) {
  byId("state").textContent = state;
  byId("state").className = `pill ${look}`;
  byId("notice").hidden = !problem;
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

function showSections({ live, key }) {
  for (const section of document.querySelectorAll(".live")) section.hidden = !live;
  byId("key-form").hidden = !key;
}

async function refresh() {
  try {
    const ask = async (path) => (await call(path, { signal: AbortSignal.timeout(10_000) })).json();
    const [cluster, requests] = await Promise.all([ask("v1/cluster"), ask("v1/requests")]);
    showSections({ live: true });
    showState(...(cluster.problem ? ["not serving", "bad"] : ["serving", "good"]), cluster.problem);
    if (byId("model").textContent !== cluster.model) {
      byId("model").textContent = cluster.model;
      const [{ meta }] = (await ask("v1/models")).data;
      byId("chat").classList.toggle("absent", ["embedding", "reranking"].includes(meta.kind));
    }
    drawRing(cluster);
    byId("stages").replaceChildren(...cluster.stages.map(describeStage));
    byId("others").replaceChildren(...cluster.workers.filter((one) => one.state !== "serving").map(describeOther));
    drawThroughput(cluster);
    drawRequests(requests.data);
  } catch (error) {
    if (error.status === 401) {
      showSections({ key: true });
      showState("locked", "");
      byId("key-problem").textContent = sessionStorage.getItem("key")
        ? "That API key is not valid."
        : "This server needs an API key.";
    } else if (error.progress) {
      showSections({});
      showState("loading", "", error.progress.activity, error.progress);
    } else {
      showState("unreachable", "bad", `The server does not answer: ${error.message}`);
    }
  }
}

byId("key-form").addEventListener("submit", (event) => {
  event.preventDefault();
  // A header can hold no other characters, and nor can a key.
  sessionStorage.setItem("key", byId("key").value.trim().replace(/[^ -~]/g, "?"));
  byId("key").value = "";
  refresh();
});

// The chat

let messages = [];
let stopper = null;

function addBubble(look, text = "") {
  const bubble = make("p", { class: look }, text);
  byId("messages").append(bubble);
  bubble.scrollIntoView({ block: "nearest" });
  return bubble;
}

async function answer(question) {
  const history = messages;
  const asked = { role: "user", content: question };
  addBubble("user", question);
  const [reasoning, reply] = [addBubble("reasoning"), addBubble("assistant")];
  try {
    const body = JSON.stringify({ messages: [...history, asked], stream: true });
    const options = { method: "POST", body, signal: stopper.signal };
    for await (const event of events(await call("v1/chat/completions", options))) {
      if (event.error) throw new Error(event.error.message);
      const { content, reasoning_content: thought } = event.choices[0].delta;
      if (thought) reasoning.append(thought);
      if (content) reply.append(content);
      byId("messages").scrollTop = byId("messages").scrollHeight;
    }
  } catch (error) {
    if (error.name !== "AbortError") addBubble("bad", error.message);
  }
  if (reply.textContent) history.push(asked, { role: "assistant", content: reply.textContent });
}

byId("chat-form").addEventListener("submit", async (event) => {
  event.preventDefault();
  if (stopper) return stopper.abort();
  const question = byId("question").value.trim();
  if (!question) return;
  byId("question").value = "";
  stopper = new AbortController();
  byId("send").textContent = "Stop";
  await answer(question);
  stopper = null;
  byId("send").textContent = "Send";
});

byId("clear").addEventListener("click", () => {
  stopper?.abort();
  messages = [];
  byId("messages").replaceChildren();
});

for (;;) {
  await refresh();
  await new Promise((resume) => setTimeout(resume, POLL_MS));
}
