// Counts a backfill again when its range is changed, so that the instants beside it are always that range's.
"use strict";
{
    const form = document.getElementById("tw-backfill");
    let timer, request;

    async function count() {
        request = new AbortController();
        const query = new URLSearchParams(new FormData(form));
        for (const name of ["csrfmiddlewaretoken", "counted"]) query.delete(name);
        try {
            const options = { headers: { "X-Tickwheel-Refresh": "1" }, redirect: "error", signal: request.signal };
            const response = await fetch(`?${query}`, options);
            const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
            document.getElementById("tw-counted").replaceChildren(...fresh.getElementById("tw-counted").childNodes);
            history.replaceState(null, "", `?${query}`);
            form.classList.remove("tw-uncounted");
        } catch {
            // The old count stays dimmed, and the server queues nothing from it.
        }
    }

    form.addEventListener("input", () => {
        form.classList.add("tw-uncounted");
        request?.abort();
        clearTimeout(timer);
        timer = setTimeout(count, 400);
    });
    form.addEventListener("submit", () => {
        request?.abort();
        clearTimeout(timer);
    });
}
