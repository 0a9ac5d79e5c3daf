// The only markup that enters this page is what /v1/markdown returns, in which HTML is text.

import * as store from "./conversations.js";
import { ask, askForKey, button, byId, keepFresh, make, post } from "./page.js";

const RENDER_MS = 150;

let conversations = [];
let current;
let models = [];
let attached = [];
/** Stops the reply in progress. */
let stopper = null;

function complain(text) {
  byId("problem").hidden = !text;
  byId("problem").textContent = text;
}

async function keep(conversation) {
  if (!conversations.includes(conversation)) conversations.push(conversation);
  await store.save(conversation).catch((error) => {
    conversation.unsaved = `This browser cannot keep the conversation: ${error?.message}`;
    complain(conversation.unsaved);
  });
}

// Messages

function copy(text, control) {
  // Over plain HTTP a page has no `navigator.clipboard`.
  const put = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  document.addEventListener("copy", put, { once: true });
  control.textContent = document.execCommand("copy") ? "Copied" : "Not copied";
  document.removeEventListener("copy", put);
  setTimeout(() => (control.textContent = "Copy"), 1500);
}

function fill(node, message) {
  const thought = node.querySelector(".reasoning");
  thought.hidden = !message.reasoning;
  thought.lastChild.textContent = message.reasoning ?? "";
  node.querySelector(".bad").textContent = message.problem ?? "";
  const body = node.querySelector(".body");
  body.classList.toggle("plain", message.html === undefined);
  if (message.html === undefined) {
    body.textContent = message.text;
    return;
  }
  body.innerHTML = message.html;
  for (const link of body.querySelectorAll("a")) Object.assign(link, { target: "_blank", rel: "noreferrer" });
  for (const block of body.querySelectorAll("pre")) {
    const code = block.textContent;
    const frame = make("div", { class: "code" }, button("Copy", (control) => copy(code, control)));
    block.replaceWith(frame);
    frame.append(block);
  }
}

function edit(node, message, index) {
  if (stopper) return;
  const field = make("textarea", { "aria-label": "Your message", rows: 3 }, message.text);
  const send = () => {
    if (stopper || (!field.value.trim() && !message.images?.length)) return;
    message.text = field.value;
    answer(index + 1);
  };
  node.classList.add("editing");
  node.replaceChildren(field, make("div", { class: "tools" }, button("Send again", send), button("Cancel", showMessages)));
  field.focus();
}

function describe(message, index) {
  const tools = make("div", { class: "tools" }, button("Copy", (control) => copy(message.text, control)));
  const node = make(
    "article",
    { class: message.role },
    ...(message.images ?? []).map((src) => make("img", { src, alt: "An attached image" })),
    make("details", { class: "reasoning" }, make("summary", {}, "Reasoning"), make("div", { class: "plain" })),
    make("div", { class: "body" }),
    make("p", { class: "bad" }),
    tools,
  );
  if (message.role === "user") {
    tools.append(button("Edit", () => edit(node, message, index)));
  } else {
    if (index === current.messages.length - 1) tools.append(button("Retry", () => stopper || answer(index)));
    tools.append(make("span", {}, message.model));
  }
  fill(node, message);
  return node;
}

function showMessages() {
  byId("messages").replaceChildren(...current.messages.map(describe));
  byId("messages").scrollTop = byId("messages").scrollHeight;
}

// Replies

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

function requestFor({ model, system, messages }) {
  const turns = messages
    .filter(({ text, images }) => text || images?.length)
    .map(({ role, text, images = [] }) => {
      const parts = images.map((url) => ({ type: "image_url", image_url: { url } }));
      return { role, content: parts.length ? [...parts, { type: "text", text }] : text };
    });
  if (system.trim()) turns.unshift({ role: "system", content: system });
  return { model, messages: turns, stream: true };
}

/** Brings the page and the database up to date with a reply. Without the renderer it is plain. */
async function render(conversation, reply) {
  const rendered = await post("v1/markdown", { text: reply.text }, AbortSignal.timeout(5000))
    .then((answered) => answered.json())
    .catch(() => ({}));
  reply.html = rendered.html;
  const list = byId("messages");
  if (conversation === current) {
    const follows = list.scrollHeight - list.scrollTop - list.clientHeight < 60;
    fill(list.lastChild, reply);
    if (follows) list.scrollTop = list.scrollHeight;
  }
  await keep(conversation);
}

/** Answers the first `count` messages, in place of the others. */
async function answer(count) {
  const conversation = current;
  conversation.messages.length = count;
  const request = requestFor(conversation);
  const reply = { role: "assistant", text: "", reasoning: "", model: conversation.model, isOpen: true };
  conversation.messages.push(reply);
  conversation.changed = Date.now();
  stopper = new AbortController();
  byId("send").textContent = "Stop";
  keep(conversation);
  showList();
  showMessages();
  byId("messages").lastChild.classList.add("running");
  let rendering = null;
  const renderSoon = async () => {
    await new Promise((resume) => setTimeout(resume, RENDER_MS));
    await render(conversation, reply);
    rendering = null;
  };
  try {
    let reason = null;
    for await (const event of events(await post("v1/chat/completions", request, stopper.signal))) {
      if (event.error) throw new Error(event.error.message);
      const [{ delta, finish_reason }] = event.choices;
      reply.reasoning += delta.reasoning_content ?? "";
      reply.text += delta.content ?? "";
      reason = finish_reason;
      rendering ??= renderSoon();
    }
    if (reason !== "stop") reply.problem = reason ? "The reply ends here, at the limit on tokens." : "The reply broke off.";
  } catch (error) {
    if (error.name !== "AbortError") reply.problem = error.message;
  }
  delete reply.isOpen;
  await rendering;
  await render(conversation, reply);
  document.querySelector(".running")?.classList.remove("running");
  stopper = null;
  byId("send").textContent = "Send";
}

// Conversations

function showList() {
  const listed = conversations.filter((one) => one.messages.length || one.draft);
  const rows = listed
    .sort((a, b) => b.changed - a.changed)
    .map((one) => {
      const title = (one.messages[0]?.text ?? one.draft).trim().slice(0, 80) || "An image";
      const remove = button("×", () => discard(one));
      remove.setAttribute("aria-label", `Delete ${title}`);
      return make("li", { class: one === current ? "open" : "" }, button(title, () => open(one)), remove);
    });
  byId("conversations").replaceChildren(...rows);
}

function open(conversation) {
  current = conversation;
  history.replaceState(null, "", `#${conversation.id}`);
  byId("chat").classList.remove("listing");
  byId("system").value = conversation.system;
  byId("question").value = conversation.draft;
  showModels();
  showList();
  showMessages();
}

const openNew = () => open(store.begin(current?.model ?? "", current?.system ?? ""));

async function discard(conversation) {
  if (stopper || !confirm("Delete this conversation?")) return;
  conversations = conversations.filter((one) => one !== conversation);
  await store.erase(conversation);
  if (conversation === current) openNew();
  showList();
}

// Models and images

function showModels() {
  const names = models.map((one) => one.id);
  if (names.length && !names.includes(current.model))
    current.model = (models.find((one) => one.status.value === "loaded") ?? models[0]).id;
  const choice = byId("models");
  // Replacing the options would close the list while it is open.
  if (names.join("\n") !== [...choice.options].map((one) => one.value).join("\n"))
    choice.replaceChildren(...names.map((name) => make("option", { value: name }, name)));
  choice.value = current.model;
  byId("attach").hidden = !models.find((one) => one.id === current.model)?.meta.vision;
}

async function refresh() {
  try {
    models = (await ask("v1/models")).data.filter(({ meta }) => !["embedding", "reranking"].includes(meta.kind));
    byId("key-form").hidden = true;
    complain(models.length ? current.unsaved : "No model here can chat. Get one with `baton pull`.");
    showModels();
  } catch (error) {
    if (error.status === 401) return askForKey();
    complain(error.status ? error.message : "The server does not answer. Is `baton serve` running?");
  }
}

function showAttached() {
  const pictures = attached.map((src) => {
    const remove = button(make("img", { src, alt: "Remove this image" }), () => {
      attached = attached.filter((other) => other !== src);
      showAttached();
    });
    remove.title = "Remove";
    return remove;
  });
  byId("attached").replaceChildren(...pictures);
}

/** The browser reads more formats than the server does, and turns a phone's photos upright. */
async function attach(files) {
  const LONGEST_SIDE = 2048;
  for (const file of files) {
    try {
      const picture = await createImageBitmap(file);
      const scale = Math.min(1, LONGEST_SIDE / Math.max(picture.width, picture.height));
      const [width, height] = [picture.width, picture.height].map((side) => Math.ceil(side * scale));
      const canvas = make("canvas", { width, height });
      canvas.getContext("2d").drawImage(picture, 0, 0, width, height);
      attached.push(canvas.toDataURL(file.type === "image/png" ? file.type : "image/jpeg"));
    } catch {
      alert(`${file.name} is no image that this browser can read.`);
    }
  }
  showAttached();
}

// Controls

const on = (id, type, listener) => byId(id).addEventListener(type, listener);

on("chat-form", "submit", (event) => {
  event.preventDefault();
  if (stopper) return stopper.abort();
  const text = byId("question").value;
  if (!text.trim() && !attached.length) return;
  current.messages.push({ role: "user", text, images: attached });
  current.draft = byId("question").value = "";
  attached = [];
  showAttached();
  answer(current.messages.length);
});

on("question", "keydown", (event) => {
  // A touch keyboard has no Shift+Enter.
  if (event.key !== "Enter" || event.shiftKey || event.isComposing || matchMedia("(pointer: coarse)").matches) return;
  event.preventDefault();
  if (!stopper) byId("chat-form").requestSubmit();
});

for (const [id, field] of [["question", "draft"], ["system", "system"], ["models", "model"]]) {
  on(id, id === "models" ? "change" : "input", () => {
    current[field] = byId(id).value;
    showModels();
    keep(current);
  });
}

on("question", "paste", ({ clipboardData }) => byId("attach").hidden || attach([...clipboardData.files]));
on("attach", "click", () => byId("file").click());
on("file", "change", async () => {
  await attach([...byId("file").files]);
  byId("file").value = "";
});
on("new", "click", openNew);
on("toggle", "click", () => byId("chat").classList.toggle("listing"));

conversations = await store.loadAll().catch(() => []);
conversations.sort((a, b) => b.changed - a.changed);
for (const { messages } of conversations) {
  if (messages.at(-1)?.isOpen) messages.at(-1).problem = "The page was closed before the reply had ended.";
}
const last = location.hash ? conversations.find((one) => `#${one.id}` === location.hash) : conversations[0];
open(last ?? store.begin("", ""));
keepFresh(refresh, 3000);
