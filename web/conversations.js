// Conversations stay in the browser's own database, which has room for images. Each is
// { version, id, changed, model, system, draft, messages }, and a message is
// { role, text, images, reasoning, html, model, problem, isOpen }.

const VERSION = 1;
const STORE = "conversations";

const outcome = (request) =>
  new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });

const opening = indexedDB.open("baton", VERSION);
opening.onupgradeneeded = () => opening.result.createObjectStore(STORE, { keyPath: "id" });
const database = outcome(opening);

async function change(edit) {
  const transaction = (await database).transaction(STORE, "readwrite");
  edit(transaction.objectStore(STORE));
  await new Promise((resolve, reject) => {
    transaction.oncomplete = resolve;
    transaction.onabort = () => reject(transaction.error);
  });
}

export function begin(model, system) {
  const id = crypto.getRandomValues(new BigUint64Array(1))[0].toString(36);
  return { version: VERSION, id, changed: Date.now(), model, system, draft: "", messages: [] };
}

export const loadAll = async () => outcome((await database).transaction(STORE).objectStore(STORE).getAll());
export const save = (conversation) => change((store) => store.put(conversation));
export const erase = (conversation) => change((store) => store.delete(conversation.id));
