// Keeps a page current by fetching it again, or says why it cannot. An element with data-tw-live="N" asks
// for that every N seconds, and all of the page's content is then updated. An element with 0 is updated too,
// but asks for nothing. On a page where nothing asks, such as a form, only the notices are updated.
"use strict";
{
    const root = document.documentElement;
    const LONGEST_WAIT_MS = 10_000;
    const NOTICES_MS = 10_000;
    const TOKENS = "input[name=csrfmiddlewaretoken]";
    const FAULTS = { 0: "logged-out", 401: "logged-out", 403: "forbidden", 404: "gone" }; // A redirect has 0.
    const all = (selector, within = document) => [...within.querySelectorAll(selector)];
    const intervals = () => all("[data-tw-live]").map((part) => part.dataset.twLive * 1000).filter(Boolean);
    const isHeld = () => root.classList.contains("tw-held");
    let timer, fetching;
    let pressing; // A link or button is under the pointer, and must not be replaced before the click.
    let sent; // A form has been posted from this page.
    let listIsNew; // The list has rows that the admin's own script does not know.

    function plan(tookMs = 0) {
        clearTimeout(timer);
        if (isHeld()) return;
        const asked = intervals().length ? Math.min(...intervals()) : NOTICES_MS;
        const spared = Math.min(tookMs * 10, 3 * LONGEST_WAIT_MS); // A slow server is asked less often.
        timer = setTimeout(refresh, Math.max(asked, spared));
    }

    async function refresh() {
        if (document.hidden || fetching) return;
        fetching = true;
        const began = performance.now();
        let fault;
        try {
            const response = await fetch(location.href, {
                headers: { "X-Tickwheel-Refresh": "1" },
                redirect: "manual",
                signal: AbortSignal.timeout(LONGEST_WAIT_MS),
            });
            if (response.ok) fault = follow(new DOMParser().parseFromString(await response.text(), "text/html"));
            else fault = FAULTS[response.status] ?? "unanswered";
        } catch {
            fault = "unanswered";
        }
        root.classList.toggle("tw-stale", Boolean(fault) && fault !== "ticked");
        for (const notice of all("[data-tw-when]")) notice.hidden = notice.dataset.twWhen !== fault;
        fetching = false;
        plan(fault ? 0 : performance.now() - began);
    }

    // Returns why the page is still out of date, if it is.
    function follow(fresh) {
        if (!fresh.getElementById("tw-stale")) return "unanswered"; // The answer is not one of our pages, but a proxy's, say.
        renewTokens(fresh);
        if (isHeld() || pressing) return;
        const listed = document.getElementById("tw-rows") && followList(fresh);
        const parts = intervals().length ? "[data-tw-live], .tw-page #content" : "#tw-notices, #tw-stale";
        for (const part of all(parts)) {
            const twin = fresh.getElementById(part.id);
            if (twin && part.isConnected && !part.closest("#changelist-form")) morph(part, twin);
        }
        if (document.querySelector(".tw-page")) followName(fresh);
        return listed;
    }

    // A task may have been renamed. django-unfold has its breadcrumbs in the header.
    function followName(fresh) {
        document.title = fresh.title;
        const [crumbs, freshCrumbs] = [document, fresh].map((page) => page.querySelector(".breadcrumbs, #header-inner h1"));
        if (crumbs && freshCrumbs) morph(crumbs, freshCrumbs);
    }

    // Logging in again voids the old token. The server knows a form that is sent twice by its token, though,
    // so the token stays as it is once a form has been sent.
    function renewTokens(fresh) {
        const token = ((sent ? document : fresh).querySelector(TOKENS) ?? fresh.querySelector(TOKENS))?.value;
        for (const input of token ? [...all(TOKENS), ...all(TOKENS, fresh)] : []) {
            input.autocomplete = "off"; // Or Back would restore a token that has been used.
            input.value = token;
        }
    }

    function followList(fresh) {
        const [form, freshForm] = [document, fresh].map((page) => page.getElementById("changelist-form"));
        const [now, next] = [document, fresh].map((page) => page.getElementById("tw-rows").dataset);
        const same = now.twRows === next.twRows && now.twCount === next.twCount;
        if (same || form.querySelector(".action-select:checked")) {
            const [ids, freshIds] = [now, next].map((rows) => rows.twRows.split(" "));
            const freshRows = all("#result_list tbody tr", fresh);
            all("#result_list tbody tr").forEach((row, place) => {
                const twin = freshRows[freshIds.indexOf(ids[place])];
                if (twin) morphChildren(row, twin);
            });
            return same ? undefined : "ticked";
        }
        const focused = form.contains(document.activeElement) && document.activeElement;
        const action = form.querySelector("select[name=action]");
        const choosing = action?.offsetParent; // django-unfold hides it while no row is ticked.
        form.replaceChildren(...freshForm.childNodes);
        if (choosing) form.querySelector("select[name=action]")?.replaceWith(action);
        if (focused) all("a, button, input, select", form).find((each) => keyOf(each) === keyOf(focused))?.focus({ preventScroll: true });
        const [found, freshFound] = [document, fresh].map((page) => page.querySelector("#changelist-search .quiet"));
        if (found && freshFound) morph(found, freshFound);
        listIsNew = true;
    }

    // A node is reused only for the same thing: "Run again" must not inherit the focus of "Cancel run".
    function keyOf(node) {
        if (!node.getAttribute) return node.nodeName;
        const marks = ["id", "name", "href", "action", "formaction"].map((name) => node.getAttribute(name));
        const ownForm = node.nodeName === "DETAILS" && node.querySelector("form")?.getAttribute("action");
        return [node.nodeName, ...marks, node.type === "checkbox" && node.value, ownForm].join();
    }

    // Changes only what differs, which spares the focus, typed text, open menus and scroll positions.
    function morph(node, fresh) {
        if (node.isEqualNode(fresh)) return;
        if (!node.getAttribute) {
            if (fresh.data.startsWith(node.data)) node.appendData(fresh.data.slice(node.length));
            else node.data = fresh.data;
            return;
        }
        // The server compares shown_x with what is stored, so it must stay what the edit of x began from.
        const field = node.matches("input[name^=shown_]") && node.form.elements[node.name.replace("shown_", "")];
        if (field && field.value !== node.value) return;
        if (field) field.value = fresh.value; // Once typed in, a field does not follow its attribute.
        for (const name of new Set([...node.getAttributeNames(), ...fresh.getAttributeNames()])) {
            const value = fresh.getAttribute(name);
            if (name === "open" || value === node.getAttribute(name)) continue;
            if (value === null) node.removeAttribute(name);
            else node.setAttribute(name, value);
        }
        const tailing = node.matches("pre[id]") && node.scrollTop + node.clientHeight >= node.scrollHeight - 4;
        morphChildren(node, fresh);
        if (tailing) node.scrollTop = node.scrollHeight;
    }

    function morphChildren(node, fresh) {
        const spare = new Map();
        for (const child of node.childNodes) {
            const key = keyOf(child);
            if (!spare.has(key)) spare.set(key, []);
            spare.get(key).push(child);
        }
        const pairs = [...fresh.childNodes].map((twin) => [spare.get(keyOf(twin))?.shift(), twin]);
        for (const child of [...spare.values()].flat()) child.remove();
        let next = node.firstChild;
        for (const [kept, twin] of pairs) {
            if (kept) morph(kept, twin);
            // Moving an element would take its focus, so the text in its way moves instead.
            while (kept?.getAttribute && next !== kept && !next.getAttribute) {
                const text = next;
                next = next.nextSibling;
                node.append(text);
            }
            if (kept === next) next = next.nextSibling;
            else node.insertBefore(kept ?? twin.cloneNode(true), next);
        }
    }

    document.addEventListener("click", (event) => {
        // The second click of a double click may land on the next page, where Pause has become Resume.
        if (event.detail > 1 && event.target.closest("button, input")?.type === "submit") event.preventDefault();
        // The admin's script must learn of new rows. It keeps every row that it is given, so it is told only at a tick.
        if (listIsNew && event.target.closest(".action-select, #action-toggle")) {
            listIsNew = false;
            window.Actions(all("tr input.action-select"), { parent: document }); // django-unfold's needs a parent.
        }
    }, true);
    document.addEventListener("submit", (event) => (sent ||= event.target.getAttribute("method") === "post"));
    for (const type of ["pointerdown", "pointerup", "pointercancel", "contextmenu"]) {
        document.addEventListener(type, (event) => (pressing = type === "pointerdown" && event.target.closest("a, button")));
    }
    document.addEventListener("click", (event) => {
        if (event.target.closest("[data-tw-switch]") && !root.classList.toggle("tw-held")) refresh();
    });
    // Menus close on a click elsewhere, and on Escape.
    const openMenus = () => all(".tw-popover[open]");
    document.addEventListener("click", (event) => openMenus().forEach((menu) => (menu.open = menu.contains(event.target))));
    document.addEventListener("keydown", (event) => {
        for (const menu of event.key === "Escape" ? openMenus() : []) {
            menu.open = false;
            menu.firstElementChild.focus();
        }
    });
    // The user may have logged in again in another tab.
    document.addEventListener("visibilitychange", refresh);
    window.addEventListener("focus", refresh);
    window.addEventListener("pageshow", (event) => {
        if (!event.persisted) return;
        sent = false;
        if (document.getElementById("tw-rows")) location.reload();
        else refresh();
    });
    document.addEventListener("DOMContentLoaded", () => {
        all("pre.tw-log[id]").forEach((log) => (log.scrollTop = log.scrollHeight));
        document.getElementById("changelist-form")?.setAttribute("autocomplete", "off");
        plan();
    });
    root.classList.add("tw-scripted");
}
