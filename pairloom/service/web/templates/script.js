"use strict";
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const lines = (text) => text.split("\n").map((line) => line.trim()).filter(Boolean);

function complain(message) {
  const problem = document.getElementById("problem");
  problem.textContent = message;
  problem.hidden = !message;
}
addEventListener("unhandledrejection", (event) => {
  event.preventDefault();
  complain(event.reason.message);
});

async function call(method, path, body) {
  const headers = { "Content-Type": "application/json", "X-Pairloom-Page": "1" };
  const response = await fetch(path, { method, headers, body: JSON.stringify(body) });
  const answer = await response.json().catch(() => null);
  if (!response.ok) throw new Error(answer?.detail ?? `The service answered ${response.status}.`);
  complain("");
  return answer;
}

// A double click must not submit a job twice.
async function once(button, work) {
  button.disabled = true;
  try {
    const answer = await work();
    const job = [answer].flat()[0];
    if (answer?.token) {
      document.querySelector("#secret code").textContent = answer.token;
      document.getElementById("secret").hidden = false;
    } else if (job?.state) location.assign(`/jobs/${job.id}`);
    else if (answer?.cron) location.assign("/schedules");
    else location.reload();
  } finally {
    button.disabled = false;
  }
}

function settingsIn(text) {
  return Object.fromEntries(lines(text).map((line) => {
    const [, key, value] = line.match(/^(.*?)=(.*)$/) ?? [];
    if (!key) throw new Error(`Write "${line}" as KEY=VALUE.`);
    return [key.trim(), value];
  }));
}

const forms = {
  fields: (values, form) => call("POST", form.action, values),
  takedown({ dataset, names, hosts, examples }) {
    const named = { names: lines(names), hosts: lines(hosts), examples: lines(examples) };
    return call("POST", "/api/jobs", { steps: [{ kind: "takedown", dataset, dry_run: true, ...named }] });
  },
  job(values, form) {
    const { dataset, run, recipe, name, cron, timezone } = values;
    const job = { steps: [], webhook: values.webhook || null };
    if (values.curate) {
      const presets = new FormData(form).getAll("presets"), settings = settingsIn(values.curate_settings);
      job.steps.push({ kind: "curate", dataset, sources: lines(values.sources), presets, settings });
    }
    if (values.train) job.steps.push({ kind: "train", dataset, run, recipe, settings: settingsIn(values.train_settings) });
    return values.repeat ? call("POST", "/api/schedules", { ...job, name, cron, timezone }) : call("POST", "/api/jobs", job);
  },
  schedule({ steps, webhook, unhook, ...timing }, form) {
    return call("PATCH", form.action, { ...timing, steps: JSON.parse(steps), webhook: webhook || (unhook ? null : undefined) });
  },
};

addEventListener("submit", (event) => {
  // Not `form.dataset`, which is the field of that name.
  const form = event.target, send = forms[form.getAttribute("data-send")];
  if (!send) return;
  event.preventDefault();
  once(form.querySelector("button"), () => send(Object.fromEntries(new FormData(form)), form));
});

addEventListener("click", (event) => {
  const button = event.target.closest("button"), data = button?.dataset ?? {};
  if (data.key) press(data.key);
  if (data.call && (!data.confirm || confirm(data.confirm))) {
    once(button, () => call(...data.call.split(" "), data.body && JSON.parse(data.body)));
  }
});

// The review queue
const pairs = all("#queue [data-first]");
let shown = 0, deciding = false;

async function press(key) {
  const pair = pairs[shown], queue = document.getElementById("queue").dataset;
  if (deciding || !pair.querySelector(`[data-key="${CSS.escape(key)}"]`)) return;
  if (key === "s" || key === "d") {
    const { first, second } = pair.dataset;
    deciding = true;
    await call("POST", queue.reviews, { first, second, same: key === "s" }).finally(() => (deciding = false));
    Object.assign(pair.querySelector(".state"), { textContent: key === "s" ? "same" : "different", hidden: false });
  }
  const next = Math.max(0, shown + (key === "arrowleft" ? -1 : 1));
  if (next === pairs.length) {
    // Decided pairs leave the queue, so only the skipped ones move the next page along.
    const address = new URL(location);
    address.searchParams.set("offset", Number(queue.offset) + all("#queue .state[hidden]").length);
    deciding = true;
    return location.assign(address);
  }
  shown = next;
  pairs.forEach((one, index) => (one.hidden = index !== shown));
  loadAhead();
}

const loadAhead = () => pairs.slice(shown, shown + 2).flatMap((pair) => all("img", pair)).forEach((image) => (image.loading = "eager"));
loadAhead();
addEventListener("keydown", (event) => {
  const isPlain = !(event.ctrlKey || event.metaKey || event.altKey || event.repeat);
  if (pairs.length && isPlain) press(event.key.toLowerCase());
});

// Live parts: the page is fetched again, and each part that changed is swapped in.
const TIME_FORMAT = { year: "numeric", month: "short", day: "numeric", hour: "numeric", minute: "2-digit", timeZoneName: "short" };

function withLocalTimes(page) {
  for (const time of all("time", page)) {
    time.title = time.textContent;
    time.textContent = new Date(time.dateTime).toLocaleString([], TIME_FORMAT);
  }
  return page;
}

async function refresh() {
  const response = await fetch(location.href);
  if (response.status === 401) location.reload();
  if (!response.ok) return;
  const fresh = withLocalTimes(new DOMParser().parseFromString(await response.text(), "text/html"));
  for (const part of all("[data-live]")) {
    const now = fresh.getElementById(part.id), atEnd = part.scrollHeight - part.scrollTop - part.clientHeight < 30;
    if (!now || now.innerHTML === part.innerHTML) continue;
    part.replaceChildren(...now.childNodes);
    if (atEnd) part.scrollTop = part.scrollHeight;
  }
}

async function keepLive(seconds) {
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, seconds * 1000));
    // The service may be restarting; the next round tries again.
    if (!document.hidden) await refresh().catch(() => {});
  }
}

withLocalTimes(document);
all(".log").forEach((log) => (log.scrollTop = log.scrollHeight));
const live = document.querySelector("[data-live]");
if (live) keepLive(Number(live.dataset.live) || 1.5);
