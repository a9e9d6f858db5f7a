// SPDX-License-Identifier: MIT
//
// The page's scripts are served as one module, in the order that page.c gives. Users' text enters the
// page only through element() and textContent, and so is never markup.

const BASE_HEAD = "base";
const DEFAULT_HEAD = "custom";
const BUSY_TRIES = 4;

// What the address says: the view, and the head that is being taught.
const place = {
	get: (name) => new URLSearchParams(location.search).get(name),
	get head() {
		return this.get("teach") || DEFAULT_HEAD;
	},
};

const byId = (id) => document.getElementById(id);
const number = (count) => count.toLocaleString("en");
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const percent = (share, digits = 0) => `${(100 * share).toFixed(digits)}%`;
const quoted = (text) => `“${text}”`;
const pause = (seconds) => new Promise((resolve) => setTimeout(resolve, 1000 * seconds));
const sameName = (a, b) => a.toLowerCase() === b.toLowerCase();

function headTitle(head) {
	return head === BASE_HEAD ? "Built-in labels" : head === DEFAULT_HEAD ? "Your labels" : `Your labels: ${head}`;
}

function element(tag, properties, ...children) {
	const made = Object.assign(document.createElement(tag), properties);

	made.append(...children.filter((child) => child));
	return made;
}

// Parameters that have no value are left out.
function address(path, parameters = {}) {
	const given = Object.entries(parameters).filter(([, value]) => value != null);

	return given.length ? `${path}?${new URLSearchParams(given)}` : path;
}

function viewAddress(view) {
	return address("./", { ...view, teach: place.get("teach"), untaught: place.get("untaught") });
}

function viewLink(view, ...children) {
	return element("a", { href: viewAddress(view) }, ...children);
}

// The addresses are relative, so that a proxy may serve the agent under any path.
async function call(route, parameters, options) {
	for (let tries = 1; ; tries++) {
		const response = await fetch(address(`api/v1/${route}`, parameters), options).catch(() => {
			throw new Error("The agent does not answer.");
		});

		if (response.status === 401)
			location.assign("sign-in");
		if (response.status === 429 && tries < BUSY_TRIES) {
			await pause(tries);
			continue;
		}

		const reply = await response.json().catch(() => ({}));

		if (response.ok)
			return reply;
		throw new Error(reply.error ?? `The agent answered ${response.status}.`);
	}
}

function post(route, body) {
	const headers = { "Content-Type": "application/json" };

	return call(route, {}, { method: "POST", headers, body: JSON.stringify(body) });
}

function sentence(text) {
	return text[0].toUpperCase() + text.slice(1) + (/[.?]$/.test(text) ? "" : ".");
}

// Draw @data into a part of the page unless it is there already, so that polling disturbs no one.
function redraw(part, data, draw) {
	const key = JSON.stringify(data);

	if (part.drawn !== key)
		part.replaceChildren(...draw(data).filter((child) => child));
	part.drawn = key;
}

const notice = {
	SECONDS: 10,

	show(text, { trouble = false, undoable = false } = {}) {
		byId("notice-text").textContent = text;
		byId("undo").hidden = !undoable;
		Object.assign(byId("notice"), { hidden: false, className: trouble ? "trouble" : "" });
		clearTimeout(this.timer);
		this.timer = setTimeout(() => (byId("notice").hidden = true), 1000 * this.SECONDS);
	},
};
