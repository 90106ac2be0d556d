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

async function refresh() {
  if (!document.hidden && byId("page").hasAttribute("data-live")) {
    let page = null;
    try {
      // The address bar may hold a user name and password, which fetch refuses.
      const address = location.origin + location.pathname + location.search;
      const response = await fetch(address, { signal: AbortSignal.timeout(30000) });
      const fetched = new DOMParser().parseFromString(await response.text(), "text/html");
      if ((page = fetched.getElementById("page"))) {
        page.querySelectorAll("noscript").forEach((each) => each.replaceChildren());
        document.title = fetched.title;
        morph(byId("page"), page);
      }
    } catch {
      page = null;
    }
    byId("offline").hidden = Boolean(page);
    document.body.classList.toggle("offline", !page);
  }
  setTimeout(refresh, 2000);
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
addEventListener("scroll", () => (byId("tip").hidden = true));
addEventListener("change", ({ target }) => target.matches("select") && target.form.requestSubmit());

if (byId("notice")) {
  const parameters = new URLSearchParams(location.search);
  parameters.delete("done");
  parameters.delete("n");
  history.replaceState(null, "", `${parameters}` ? `?${parameters}` : location.pathname);
  setTimeout(() => byId("notice").remove(), 6000);
}
document.querySelector("aside [aria-current]")?.scrollIntoView({ block: "nearest", inline: "center" });
setTimeout(refresh, 2000);
