// Keeps each [data-tw-live] part of a page current, by fetching the page again. The attribute holds
// the seconds between fetches; a part with 0 asks for none, but follows along when others do.
"use strict";
{
    const root = document.documentElement;
    const FOCUSABLE = "a[href], button, input, [tabindex]";
    const parts = (page) => [...page.querySelectorAll("[data-tw-live]")];
    let timer;

    function plan(tookMs = 0) {
        clearTimeout(timer);
        const asked = parts(document).map((part) => part.dataset.twLive * 1000).filter(Boolean);
        // A slow server is asked less often.
        if (asked.length) timer = setTimeout(refresh, Math.max(Math.min(...asked), tookMs * 10));
    }

    async function refresh() {
        if (document.hidden || root.classList.contains("tw-held")) return;
        const began = performance.now();
        try {
            const response = await fetch(location.href, { redirect: "error" });
            if (!response.ok) throw new Error(response.statusText);
            const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
            for (const part of parts(fresh)) update(document.getElementById(part.id), part);
            root.classList.remove("tw-stale");
        } catch {
            root.classList.add("tw-stale");
        }
        plan(performance.now() - began);
    }

    function update(part, fresh) {
        const selection = getSelection();
        if (!part || (!selection.isCollapsed && selection.containsNode(part, true))) return;
        // CSRF tokens differ in every response, and must not count as a change.
        const token = part.querySelector("[name=csrfmiddlewaretoken]");
        if (token) fresh.querySelectorAll("[name=csrfmiddlewaretoken]").forEach((each) => (each.value = token.value));
        part.dataset.twLive = fresh.dataset.twLive;
        if (part.innerHTML === fresh.innerHTML) return;

        const focused = part.contains(document.activeElement) ? document.activeElement : null;
        const scrolled = [...part.querySelectorAll("pre[id]")].map((log) => {
            const atEnd = log.scrollTop + log.clientHeight >= log.scrollHeight - 4;
            return [log.id, atEnd ? null : log.scrollTop];
        });
        const inUse = [...part.querySelectorAll("input[id]")].filter((input) => input === focused || input.value !== input.defaultValue);
        part.replaceChildren(...fresh.childNodes);
        for (const input of inUse) document.getElementById(input.id)?.replaceWith(input);
        for (const [id, top] of scrolled) {
            const log = document.getElementById(id);
            if (log) log.scrollTop = top ?? log.scrollHeight;
        }
        // Only to the same control: "Run again" must not inherit the focus of "Cancel run".
        const identity = (control) => control.id || control.getAttribute("href") || control.textContent;
        const twin = focused && [...part.querySelectorAll(FOCUSABLE)].find((each) => identity(each) === identity(focused));
        twin?.focus({ preventScroll: true });
    }

    document.addEventListener("click", (event) => {
        if (event.target.closest("[data-tw-switch]") && !root.classList.toggle("tw-held")) refresh();
    });
    // Menus close on a click elsewhere, and on Escape.
    const openMenus = () => document.querySelectorAll(".tw-popover[open]");
    document.addEventListener("click", (event) => openMenus().forEach((menu) => (menu.open = menu.contains(event.target))));
    document.addEventListener("keydown", (event) => {
        for (const menu of event.key === "Escape" ? openMenus() : []) {
            menu.open = false;
            menu.firstElementChild.focus();
        }
    });
    document.addEventListener("visibilitychange", () => timer && refresh());
    document.addEventListener("DOMContentLoaded", () => {
        document.querySelectorAll("pre.tw-log[id]").forEach((log) => (log.scrollTop = log.scrollHeight));
        plan();
    });
    root.classList.add("tw-scripted");
}
