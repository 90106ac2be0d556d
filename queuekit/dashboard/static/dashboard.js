// Keeps a live page current, and labels the charts. Every page also works without it.
"use strict";

const byId = (id) => document.getElementById(id);

// Changes only what differs, so that focus, selections and scroll positions stay.
function morph(node, wanted) {
  if (node.isEqualNode(wanted)) return;
  if (node.nodeName !== wanted.nodeName || node.id !== wanted.id) return node.replaceWith(wanted);
  if (node.nodeType !== Node.ELEMENT_NODE) return void (node.nodeValue = wanted.nodeValue);
  if (node.nodeName === "NOSCRIPT") return;
  for (const name of node.getAttributeNames()) {
    if (!wanted.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  const [old, fresh] = [[...node.childNodes], [...wanted.childNodes]];
  fresh.forEach((child, index) => (old[index] ? morph(old[index], child) : node.append(child)));
  old.slice(fresh.length).forEach((child) => child.remove());
}

// The rows and buttons in their order. While this stays the same, a refresh moves none of them.
function layoutOf(page) {
  const parts = page.querySelectorAll("main :is([data-row], .button, .alert, .card)");
  return [...parts].map((each) => {
    return each.dataset.row ?? (each.matches(".button") ? each.textContent : each.className);
  }).join("\n");
}

// A finger does not hover, so a touch counts as aiming for a few seconds.
let touchedAt = null;
function isAiming() {
  if (touchedAt !== null) return Date.now() - touchedAt < 4000;
  return Boolean(document.querySelector("main :is(table, .button):hover, main .button:focus-visible"));
}

// Renews the figures, and leaves every row and button where it is.
function renewInPlace(page) {
  const renew = (selector, here, there) => {
    const [old, fresh] = [here, there].map((each) => [...each.querySelectorAll(selector)]);
    if (old.length === fresh.length) old.forEach((cell, index) => morph(cell, fresh[index]));
  };
  const rows = new Map([...page.querySelectorAll("[data-row]")].map((row) => [row.dataset.row, row]));
  for (const row of document.querySelectorAll("[data-row]")) {
    const fresh = rows.get(row.dataset.row);
    row.classList.toggle("gone", !fresh);
    if (fresh) renew("[data-label], [data-figure]", row, fresh);
  }
  renew(".change [data-figure]", document, page);
  renew(".tile [data-figure]", document, page);
  renew("aside, h1", document, page);
}

// Gives the page as it is now, or the id of the message that says why it cannot.
async function fetchPage() {
  try {
    // The address bar may hold a user name and password, which fetch refuses.
    const address = location.origin + location.pathname + location.search;
    const response = await fetch(address, { redirect: "manual", signal: AbortSignal.timeout(30000) });
    const fetched = new DOMParser().parseFromString(await response.text(), "text/html");
    if (fetched.getElementById("page")) return fetched;
    // An application that wants a new sign-in redirects, refuses, or sends its own page.
    const isRefused = response.ok || [401, 403].includes(response.status);
    return isRefused || response.type === "opaqueredirect" ? "signed-out" : "offline";
  } catch {
    return "offline";
  }
}

async function refresh() {
  if (!document.hidden && byId("page").hasAttribute("data-live")) {
    const fetched = await fetchPage();
    let message = typeof fetched === "string" ? fetched : null;
    document.body.classList.toggle("offline", Boolean(message));
    if (!message) {
      const page = fetched.getElementById("page");
      page.querySelectorAll("noscript").forEach((each) => each.replaceChildren());
      document.title = fetched.title;
      if (isAiming() && layoutOf(page) !== layoutOf(byId("page"))) {
        renewInPlace(page);
        message = "held";
      } else {
        morph(byId("page"), page);
      }
    }
    for (const id of ["held", "signed-out", "offline"]) byId(id).hidden = id !== message;
  }
  setTimeout(refresh, 2000);
}

// A second click would abandon the answer to the first, which says what was done.
let postedAt = 0;
function postOnce(event) {
  if (event.target.method !== "post") return;
  if (Date.now() - postedAt < 5000) return event.preventDefault();
  postedAt = Date.now();
}

function showTip(event) {
  const [tip, { at, tip: reading } = {}] = [byId("tip"), event.target.dataset];
  tip.hidden = !reading;
  if (!reading) return;
  const time = new Date(at * 1000).toLocaleTimeString([], { hour: "2-digit", minute: "2-digit" });
  tip.textContent = `${time}\n${reading}`;
  const fits = event.clientX + tip.offsetWidth + 24 < innerWidth;
  tip.style.left = `${event.clientX + (fits ? 14 : -14 - tip.offsetWidth)}px`;
  tip.style.top = `${event.clientY - tip.offsetHeight - 8}px`;
}

addEventListener("pointermove", showTip);
addEventListener("pointerdown", showTip);
for (const type of ["pointermove", "pointerdown"]) {
  addEventListener(type, (event) => (touchedAt = event.pointerType === "touch" ? Date.now() : null));
}
addEventListener("submit", postOnce);
// The second half of a double click can land on the next page, where Pause has become Resume.
addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("form[method=post]")) event.preventDefault();
});
// After Back, a browser restores the choice that led away from the page, and not the page's own.
addEventListener("pageshow", (event) => {
  postedAt = 0;
  if (event.persisted) [...document.forms].forEach((form) => form.reset());
});
addEventListener("scroll", () => (byId("tip").hidden = true));
addEventListener("change", ({ target }) => target.matches("select") && target.form.requestSubmit());

if (byId("notice")) {
  const parameters = new URLSearchParams(location.search);
  for (const name of ["done", "of", "n"]) parameters.delete(name);
  history.replaceState(null, "", `${parameters}` ? `?${parameters}` : location.pathname);
  setTimeout(() => byId("notice").remove(), 8000);
}
for (const link of document.querySelectorAll("nav [aria-current]")) {
  const bar = link.parentElement;
  bar.scrollLeft = link.offsetLeft - bar.offsetLeft - (bar.clientWidth - link.offsetWidth) / 2;
}
setTimeout(refresh, 2000);
