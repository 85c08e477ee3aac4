// Keeps a workspace's page up to date, and sends its forms.
import { morph } from "./morph.js";

const RETRY_MS = 1000;
const SILENCE_MS = 15000; // the server sends an event every five seconds
const TYPING_MS = 200;

const byId = (id) => document.getElementById(id);
const parse = (html) => new DOMParser().parseFromString(html, "text/html");
const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

// Staying up to date

let source, timer, typing, noticing;
let paused = false;
let reading = false;
let stale = false;

function show(state) {
  const status = byId("status");
  if (status.dataset.state === state) return;
  status.dataset.state = state;
  status.textContent = { live: "Live", paused: "Paused", lost: "Reconnecting" }[state];
  byId("lost").hidden = state !== "lost";
}

function connect() {
  source?.close();
  clearTimeout(timer);
  if (document.hidden) return; // a browser has only six connections to a host, for all of its tabs
  timer = setTimeout(lose, SILENCE_MS);
  source = new EventSource("events");
  source.onerror = lose;
  source.onmessage = () => {
    clearTimeout(timer);
    timer = setTimeout(lose, SILENCE_MS);
    show(paused ? "paused" : "live");
    if (!paused) refresh();
  };
}

function lose() {
  source.close();
  clearTimeout(timer);
  timer = setTimeout(() => {
    show("lost"); // not at once, since leaving the page also ends the stream
    refresh(); // which finds out if the sign-in or the workspace has gone
    connect();
  }, RETRY_MS);
}

async function refresh() {
  stale = true;
  if (reading) return;
  reading = true;
  while (stale) {
    stale = false;
    const started = performance.now();
    await read();
    await pause(Math.min(3 * (performance.now() - started), RETRY_MS)); // leave a busy emulator to its work
  }
  reading = false;
}

async function read() {
  let response, html;
  try {
    response = await fetch(location.href, { signal: AbortSignal.timeout(SILENCE_MS) });
    html = await response.text();
  } catch {
    return; // the stream reports a lost connection
  }
  if (response.status >= 500) return;
  const fresh = parse(html).getElementById("page");
  if (!fresh) return location.reload();
  const focused = document.activeElement;
  morph(byId("page"), fresh);
  if (focused !== document.activeElement && focused.isConnected) focused.focus({ preventScroll: true });
}

document.addEventListener("visibilitychange", connect);
connect();

// Forms

function notify(text) {
  byId("notice").textContent = text;
  clearTimeout(noticing);
  noticing = setTimeout(() => byId("notice").replaceChildren(), 5000);
}

function confirmed(form) {
  const dialog = byId("confirm");
  byId("question").textContent = form.dataset.confirm;
  byId("yes").textContent = form.querySelector("button").textContent;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "yes")));
}

async function post(form, fields) {
  const options = { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(fields) };
  try {
    const answer = await (await fetch(form.getAttribute("action"), options)).json();
    return answer.error ? { problem: answer.error.message } : answer;
  } catch {
    return { problem: "The emulator did not answer, so this may not have been done" };
  }
}

// Gives the page to go to, if there is one.
async function send(form) {
  const fields = Object.fromEntries(new FormData(form));
  const { problem, html, notice, go } = await post(form, fields);
  const output = form.querySelector("output");
  if (output) {
    output.className = problem ? "problem" : "";
    output.replaceChildren(...(problem ? [problem] : parse(html ?? "").body.childNodes));
    if (problem && !("instant" in form.dataset)) output.scrollIntoView({ block: "nearest" });
  } else if (problem) notify(problem);
  if (problem) return;
  if (go) {
    sessionStorage.setItem("notice", notice ?? "");
    return go;
  }
  if (notice) notify(notice);
  for (const field of form.querySelectorAll("[data-clear]")) {
    const sent = fields[field.name]; // more may have been typed since
    if (field.value.startsWith(sent)) field.value = field.value.slice(sent.length);
  }
  if (form.matches(".composer")) byId("thread").scrollTo(0, 0);
  refresh();
}

function search(form) {
  for (const held of document.querySelectorAll("[data-hold] details")) held.open = false;
  const given = [...new FormData(form)].filter(([, value]) => value);
  history.replaceState(null, "", given.length ? `?${new URLSearchParams(given)}` : location.pathname);
  refresh();
}

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (!form.closest("main")) return;
  event.preventDefault();
  if (form.getAttribute("method") !== "post") return search(form);
  if (form.hasAttribute("aria-busy")) {
    if ("instant" in form.dataset) submitSoon(form);
    return;
  }
  if (form.dataset.confirm && !(await confirmed(form))) return;
  form.setAttribute("aria-busy", "true");
  const go = await send(form);
  const release = () => form.removeAttribute("aria-busy");
  if (!go) return release();
  addEventListener("pagehide", release, { once: true }); // until then, a second Enter would send it again
  location.assign(go);
});

function submitSoon(form) {
  clearTimeout(typing);
  typing = setTimeout(() => {
    if (form.checkValidity()) form.requestSubmit();
    else form.querySelector("output")?.replaceChildren();
  }, TYPING_MS);
}

document.addEventListener("input", ({ target: { form } }) => {
  if (form && "instant" in form.dataset) submitSoon(form);
});

document.addEventListener("keydown", (event) => {
  const { target, key } = event;
  if (key === "Enter" && !event.shiftKey && !event.isComposing && target.matches("textarea[data-enter]")) {
    event.preventDefault();
    target.form.requestSubmit();
  } else if (key === "/" && !event.ctrlKey && !event.metaKey && !target.matches("input, textarea, select")) {
    const field = document.querySelector("input[type=search], textarea[data-enter]");
    if (field) event.preventDefault();
    field?.focus();
  }
});

document.addEventListener("click", async ({ target }) => {
  if (target.matches("#status")) {
    paused = !paused;
    target.setAttribute("aria-pressed", paused);
    connect();
  } else if (target.matches("[data-copy]")) {
    const code = target.previousElementSibling;
    try {
      await navigator.clipboard.writeText(code.textContent);
      notify("Copied");
    } catch {
      getSelection().selectAllChildren(code); // there is no clipboard on plain HTTP away from loopback
    }
  }
});

notify(sessionStorage.getItem("notice") ?? "");
sessionStorage.removeItem("notice");
document.querySelectorAll("form[data-instant][method=post]").forEach(submitSoon);
