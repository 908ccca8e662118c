// Sends changes with the key that no other port can read, and tells how they went.

/**
 * @param {HTMLFormElement} form
 * @param {Record<string, string>} more fields beside the form's own
 * @returns {Promise<{ok: boolean, text: string}>}
 */
export async function post(form, more) {
  const body = new URLSearchParams(more);
  new FormData(form).forEach((value, name) => {
    body.append(name, String(value));
  });
  try {
    const headers = { "Doorward-Key": localStorage.getItem("key") ?? "" };
    const answer = await fetch(form.action, { method: "POST", headers, body });
    return { ok: answer.ok, text: await answer.text() };
  } catch {
    return { ok: false, text: "The console does not answer. Is doorward still running?" };
  }
}

/**
 * @param {string} text
 * @param {"allowed" | "held" | "refused"} tone
 */
export function tell(text, tone) {
  const toast = Object.assign(document.createElement("p"), { className: `notice ${tone}`, textContent: text });
  document.getElementById("toasts")?.replaceChildren(toast);
  toast.addEventListener("click", () => toast.remove());
  setTimeout(() => toast.remove(), tone === "allowed" ? 5000 : 20_000);
}
