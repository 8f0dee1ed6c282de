// Shows the chosen function's arguments and defaults, and the next instants, while the task form is filled in.
"use strict";
document.addEventListener("DOMContentLoaded", () => {
    const holder = document.querySelector("[data-tw-draft]");
    if (!holder) return;
    const form = holder.closest("form");
    let timer, request;

    async function redraw() {
        request?.abort();
        request = new AbortController();
        try {
            const options = { method: "POST", body: new FormData(form), redirect: "error", signal: request.signal };
            const response = await fetch(holder.dataset.twDraft, options);
            if (!response.ok) throw new Error(response.statusText);
            const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
            const swap = (id) => document.getElementById(id).replaceWith(fresh.getElementById(id));
            swap("tw-preview");
            if (form.elements.arguments_of.value !== form.elements.function.value) {
                swap("tw-arguments");
                for (const { name, value, checked, children } of fresh.querySelectorAll("#tw-options [name]")) {
                    form.elements[name].replaceChildren(...children); // The choice of queues may differ.
                    Object.assign(form.elements[name], { value, checked });
                }
            }
            holder.classList.remove("tw-offline");
        } catch (error) {
            // The buttons that work without this script come back.
            if (error.name !== "AbortError") holder.classList.add("tw-offline");
        }
    }

    form.addEventListener("input", (event) => {
        if (event.target.closest("#tw-arguments")) return;
        request?.abort();
        clearTimeout(timer);
        timer = setTimeout(redraw, event.target.type === "text" ? 200 : 0);
    });
});
