// SPDX-License-Identifier: MIT
//
// The views, and what each key and click does.

const POLL_SECONDS = 5;

function presentView() {
	const [label, head, like, host, min_score, labels_only] =
		["label", "head", "like", "host", "min_score", "labels_only"].map(place.get);

	if (like) {
		return {
			title: "Similar photos", subtitle: "The closest come first.",
			route: "search", parameters: { like, host, approximate: 1 }, empty: "No photo looks like that one.",
		};
	}
	if (label) {
		return {
			title: label, subtitle: "The surest come first. Select photos to confirm or correct them.",
			route: "search", parameters: { label, head, min_score, labels_only },
			empty: `No photo matches ${quoted(label)}. Use other words, or teach it: select photos that show it, and type it in.`,
		};
	}
	if (place.get("view") === "worth") {
		return {
			title: "Worth teaching", subtitle: "Your model would learn the most from these.",
			route: "suggest", parameters: { head: place.head }, empty: "There is nothing left to teach.",
		};
	}
	return {
		title: "Newest photos", subtitle: "Select photos to confirm or correct their labels.",
		route: "search", parameters: {}, empty: "No photo has been labelled yet.",
	};
}

function showPane(pane) {
	document.body.dataset.pane = pane;
	for (const button of byId("panes").children)
		button.setAttribute("aria-pressed", button.dataset.pane === pane);
}

function showView() {
	const view = presentView();

	document.title = `${view.title} – NDPipe`;
	byId("title").textContent = view.title;
	byId("subtitle").textContent = view.subtitle;
	byId("search").value = place.get("label") ?? "";
	byId("untaught").checked = !!place.get("untaught");
	scrollTo(0, 0);
	sidebar.draw();
	model.draw();
	grid.open(view);
}

function go(href) {
	history.pushState(null, "", href);
	showPane("photos");
	showView();
}

function amend(changes) {
	history.pushState(null, "", address("./", { ...Object.fromEntries(new URLSearchParams(location.search)), ...changes }));
	showView();
	refresh();
}

// A failure shows as the store's state.
function refresh() {
	return Promise.allSettled([model.refresh(), model.refreshVersions(), sidebar.refresh()]);
}

async function poll() {
	for (;; await pause(POLL_SECONDS)) {
		if (document.hidden)
			continue;
		await refresh();
		if (model.status.photos && !grid.cards.size && !grid.listing.loading && !location.search)
			showView();
	}
}

function withOnePhoto(act) {
	const cards = grid.targets();

	if (cards.length)
		act((cards.includes(grid.cursor) ? grid.cursor : cards[0]).photo);
}

function findSimilar() {
	withOnePhoto(({ id, host }) => go(viewAddress({ like: id, host })));
}

function startCorrection() {
	grid.select(grid.targets(), true);
	byId("correction").focus();
}

function endCorrection(replace) {
	const name = byId("correction").value.trim();

	if (!name)
		return;
	teacher.correct(name, replace);
	byId("correction").value = "";
	grid.cursor.focus({ preventScroll: true });
}

const keys = {
	arrowleft: (event) => grid.moveBy(-1, 0, event.shiftKey),
	arrowright: (event) => grid.moveBy(1, 0, event.shiftKey),
	arrowup: (event) => grid.moveBy(0, -1, event.shiftKey),
	arrowdown: (event) => grid.moveBy(0, 1, event.shiftKey),
	a: () => grid.select(grid.cards.values(), true),
	escape: () => grid.select([...grid.selected], false),
	c: () => teacher.confirm(),
	x: () => teacher.deny(),
	l: startCorrection,
	u: () => teacher.undo(),
	s: findSimilar,
	v: () => withOnePhoto(viewPhoto),
	t: () => model.train(),
	"/": () => byId("search").select(),
	"?": () => byId("keys").showModal(),
};

// Elsewhere these press buttons.
const cardKeys = {
	" ": () => grid.select([grid.cursor], !grid.selected.has(grid.cursor)),
	enter: () => viewPhoto(grid.cursor.photo),
};

function typedKey(event) {
	if (event.key === "Escape")
		return () => (grid.cursor ? grid.cursor.focus({ preventScroll: true }) : event.target.blur());
	if (event.key === "Enter" && event.shiftKey && event.target.id === "correction")
		return () => endCorrection(false);
	return null;
}

document.addEventListener("keydown", (event) => {
	const key = event.key?.toLowerCase();

	if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]"))
		return;

	const act = event.target.matches("input:not([type=checkbox]), select") ? typedKey(event) :
		(event.target === grid.cursor && cardKeys[key]) || keys[key];

	if (act) {
		event.preventDefault();
		act(event);
	}
});

document.addEventListener("click", (event) => {
	const link = event.target.closest("a"), card = event.target.closest(".card");

	if (link && !event.ctrlKey && !event.metaKey && !event.shiftKey) {
		event.preventDefault();
		go(link.href);
	} else if (card) {
		grid.moveTo(card, event.shiftKey);
		if (!event.shiftKey)
			grid.select([card], !grid.selected.has(card));
	} else if (event.target.id === "picture") {
		byId("viewer").close();
	}
});

grid.list.ondblclick = (event) => event.target.closest(".card") && viewPhoto(grid.cursor.photo);
grid.onSelect = showActions;
teacher.onTaught = refresh;
model.onTrained = (published) => {
	refresh();
	if (published)
		showView();
};

const buttons = {
	confirm: keys.c, deny: keys.x, undo: keys.u, similar: keys.s, open: keys.v, train: keys.t,
	clear: keys.escape, "show-keys": keys["?"],
};

for (const [id, act] of Object.entries(buttons))
	byId(id).onclick = act;
for (const button of byId("panes").children)
	button.onclick = () => showPane(button.dataset.pane);

byId("search-form").onsubmit = (event) => {
	event.preventDefault();
	byId("search").blur();
	go(viewAddress({ label: byId("search").value.trim() || null }));
};
byId("correct-form").onsubmit = (event) => {
	event.preventDefault();
	endCorrection(event.submitter?.id !== "add");
};
byId("head").onchange = () => amend({ teach: byId("head").value });
byId("untaught").onchange = () => amend({ untaught: byId("untaught").checked ? 1 : null });
window.onpopstate = showView;

showPane("photos");
showView();
poll();
