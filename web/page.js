// What the two pages share.

const SVG_TAGS = new Set(["svg", "circle", "text", "polyline"]);

export const byId = (id) => document.getElementById(id);

/** Strings among the children become text nodes, and never markup. */
export function make(tag, attributes, ...children) {
  const node = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

export function button(label, action) {
  const node = make("button", { type: "button", class: "quiet" }, label);
  node.addEventListener("click", () => action(node));
  return node;
}

export const spell = {
  number: (value) => (value >= 100 ? value.toFixed(0) : Number(value.toPrecision(2)).toString()),
  bytes: (count) =>
    count >= 2 ** 30 ? `${(count / 2 ** 30).toFixed(1)} GiB` : `${(count / 2 ** 20).toFixed(0)} MiB`,
  time(seconds) {
    if (seconds === null) return "–";
    return seconds < 1 ? `${spell.number(1000 * seconds)} ms` : `${seconds.toFixed(1)} s`;
  },
};

/** Throws an error with the reply's `status` and `progress` unless it succeeds. */
export async function call(path, options = {}) {
  const key = sessionStorage.getItem("key");
  const reply = await fetch(path, { ...options, headers: key ? { "x-api-key": key } : {} });
  if (reply.ok) return reply;
  const body = await reply.json().catch(() => ({}));
  const error = new Error(body.error?.message ?? `HTTP ${reply.status}`);
  throw Object.assign(error, { status: reply.status, progress: body.progress });
}

export const ask = async (path) => (await call(path, { signal: AbortSignal.timeout(10_000) })).json();
export const post = (path, body, signal) => call(path, { method: "POST", body: JSON.stringify(body), signal });

export function askForKey() {
  byId("key-form").hidden = false;
  byId("key-problem").textContent = sessionStorage.getItem("key")
    ? "That API key is not valid."
    : "This server needs an API key.";
}

/** Calls `refresh` now, after each pause, and when a key has been entered. */
export async function keepFresh(refresh, pause) {
  byId("key-form").addEventListener("submit", (event) => {
    event.preventDefault();
    // A header can hold no other characters, and nor can a key.
    sessionStorage.setItem("key", byId("key").value.trim().replace(/[^ -~]/g, "?"));
    byId("key").value = "";
    refresh();
  });
  for (;;) {
    await refresh();
    await new Promise((resume) => setTimeout(resume, pause));
  }
}
