// The machines that have joined, and how to add one.

import { ask, button, byId, call, make, post } from "./page.js";

let shown = "";

const complain = (error) => (byId("machine-problem").textContent = error.message);

function describeMachine({ name, address, connected }) {
  const remove = () => {
    if (confirm(`Remove ${name}? It will need a new token to come back.`))
      call(`v1/machines/${encodeURIComponent(name)}`, { method: "DELETE" }).then(drawMachines, complain);
  };
  return make(
    "li",
    {},
    make("span", {}, name),
    make("span", { class: `pill ${connected ? "good" : "bad"}` }, connected ? "connected" : "away"),
    make("span", { class: "note" }, address),
    button("Remove", remove),
  );
}

byId("invite").addEventListener("click", async () => {
  try {
    const { token } = await (await post("v1/machines", {})).json();
    byId("join-command").textContent = `baton worker --join ${token}`;
  } catch (error) {
    complain(error);
  }
});

/** Resolves to the machines' names. */
export async function drawMachines() {
  const list = await ask("v1/machines").catch(() => ({ data: [] }));
  byId("machine-box").hidden = !list.join_address;
  // A click is lost if its button is replaced meanwhile.
  if (shown !== (shown = JSON.stringify(list))) {
    byId("machine-list").replaceChildren(...list.data.map(describeMachine));
    byId("machine-problem").textContent = "";
    byId("invite-command").textContent = `baton invite ${list.join_address} --cluster-key FILE`;
    byId("invite").hidden = !list.may_invite;
  }
  return list.data.map((machine) => machine.name);
}
