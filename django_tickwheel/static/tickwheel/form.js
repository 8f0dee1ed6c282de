// Shows the chosen function's arguments and defaults, and the next runs, while a form is filled in.
// It also keeps what was typed when another function is chosen, and when the page is left and gone back to.
"use strict";
document.addEventListener("DOMContentLoaded", () => {
    const holder = document.querySelector("[data-tw-draft]");
    if (!holder) return;
    const form = holder.closest("form");
    const part = (id) => document.getElementById(id);
    const typedFor = new Map(); // Each function's arguments, as they were when another was chosen.
    let timer, request;

    const isTicked = (control) => control.type === "checkbox" || control.type === "radio";
    const read = (root, selector = "[name]:not(button)") =>
        [...root.querySelectorAll(selector)].map(({ name, value, checked }) => ({ name, value, checked }));

    function write(values) {
        for (const { name, value, checked } of values) {
            for (const control of holder.querySelectorAll(`[name="${CSS.escape(name)}"]`)) {
                if (!isTicked(control)) control.value = value;
                else if (control.value === value) control.checked = checked;
            }
        }
    }

    function remember() {
        history.replaceState({ typed: read(holder, "[name]:not(button, [data-tw-secret], [name=arguments_of])") }, "");
    }

    function showArguments(fresh) {
        typedFor.set(form.elements.arguments_of.value, read(part("tw-arguments")));
        part("tw-arguments").replaceWith(fresh.getElementById("tw-arguments"));
        write(typedFor.get(form.elements.function.value) ?? []);
        for (const { name, value, checked, children } of fresh.querySelectorAll("#tw-options [name]")) {
            form.elements[name].replaceChildren(...children); // The choice of queues may differ.
            Object.assign(form.elements[name], { value, checked });
        }
    }

    async function redraw() {
        request?.abort();
        request = new AbortController();
        const body = new FormData(form);
        for (const { name } of holder.querySelectorAll("[data-tw-secret]")) body.delete(name);
        try {
            const signal = AbortSignal.any([request.signal, AbortSignal.timeout(10_000)]);
            const response = await fetch(holder.dataset.twDraft, { method: "POST", body, redirect: "error", signal });
            if (!response.ok) throw new Error(response.statusText);
            const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
            if (!fresh.getElementById("tw-arguments")) throw new Error("Another page has answered.");
            part("tw-preview")?.replaceWith(fresh.getElementById("tw-preview"));
            if (form.elements.arguments_of.value !== form.elements.function.value) showArguments(fresh);
            holder.classList.remove("tw-offline");
        } catch (error) {
            // The old times give way to a message, and the buttons that work without this script come back.
            if (error.name !== "AbortError") holder.classList.add("tw-offline");
        }
    }

    holder.addEventListener("input", ({ target }) => {
        // On a switch to cron or a rule, the field starts out with the schedule that the builder had.
        const { trigger, config, policy } = part("tw-preview")?.dataset ?? {};
        if (target.name === "trigger" && target.value === trigger && ["cron", "rrule"].includes(trigger)) {
            form.elements[trigger].value = config;
            form.elements.on_excluded.value = policy;
        }
        remember();
        if (target.closest("#tw-arguments")) return;
        part("tw-preview")?.removeAttribute("data-trigger"); // It is out of date until the answer comes.
        request?.abort();
        clearTimeout(timer);
        timer = setTimeout(() => redraw().then(remember), target.type === "text" ? 200 : 0);
    });

    // A browser restores only the fields that the page first had, and not the hidden ones that go with them.
    addEventListener("pageshow", async ({ persisted }) => {
        const typed = history.state?.typed;
        if (persisted || !typed) return;
        if (performance.getEntriesByType("navigation")[0].type !== "back_forward") return history.replaceState(null, "");
        write(typed);
        await redraw();
        write(typed);
    });

    // This waits for the admin's own script, which would move the focus to the first field.
    // Under django-unfold that script may run while the page is still hidden, and so to no effect.
    addEventListener("load", () => {
        const isNew = part("django-admin-form-add-constants")?.dataset.modelName;
        if (isNew && document.activeElement === document.body) form.elements.name.focus();
        const faulty = holder.querySelector("[aria-invalid=true]");
        faulty?.focus();
        faulty?.scrollIntoView({ block: "center" }); // At the edge, its message is below the fold or a save bar.
    });
});
