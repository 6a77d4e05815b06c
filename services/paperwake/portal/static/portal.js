// Conveniences only: every page works without them.

for (const field of document.querySelectorAll("[data-time-zone]")) {
  field.value = Intl.DateTimeFormat().resolvedOptions().timeZone;
}

// A link that a site hands to its own user ends in #now. A mailed one never does, so that a mail
// scanner cannot use it up.
if (location.hash === "#now") document.querySelector("form[data-at-once]")?.submit();

function button(label, onClick) {
  const made = Object.assign(document.createElement("button"), { type: "button", textContent: label });
  made.addEventListener("click", onClick);
  return made;
}

for (const group of document.querySelectorAll("[data-all-or-none]")) {
  const boxes = [...group.querySelectorAll("[type=checkbox]")];
  if (boxes.length < 3) continue;
  const tick = (checked) => () => boxes.forEach((box) => (box.checked = checked));
  const row = Object.assign(document.createElement("p"), { className: "row" });
  row.append(button("Tick all", tick(true)), button("Untick all", tick(false)));
  group.querySelector("legend").after(row);
}

async function send(form, action) {
  const body = new URLSearchParams([...new FormData(form), ["action", action], ["quietly", "yes"]]);
  const reply = await fetch(form.getAttribute("action"), { method: "POST", body }).catch(() => null);
  return reply?.status === 204;
}

// A paper's buttons work in place, so that the list does not move under the reader.
document.addEventListener("submit", async (event) => {
  const { target: form, submitter } = event;
  if (!form.matches("[data-quietly]")) return;
  event.preventDefault();
  if (!(await send(form, submitter.value))) {
    delete form.dataset.quietly; // the ordinary way shows what went wrong
    return form.requestSubmit(submitter);
  }
  const card = form.closest("article");
  const note = Object.assign(document.createElement("p"), { className: "outcome", role: "status", tabIndex: -1 });
  const undo = submitter.dataset.undo ?? "undo";
  note.append(`${submitter.dataset.done}. `);
  if (undo) {
    note.append(button("Undo", async () => {
      if (!(await send(form, undo))) return;
      card.classList.remove("done");
      note.remove();
      submitter.focus();
    }));
  }
  card.classList.add("done");
  card.append(note);
  note.focus();
});
