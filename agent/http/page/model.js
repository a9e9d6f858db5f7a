// SPDX-License-Identifier: MIT
//
// Training, the versions of the head that is being taught, and the state of each store.

const VERSIONS_SHOWN = 12;

function describeStanding(head) {
	if (head?.version && !head.taught)
		return `Version ${head.version} is still in use, though its examples are gone. Teach others, and train again.`;
	if (!head?.taught)
		return "Select photos, and confirm or correct their labels. Then train, and the whole library follows.";
	if (!head.version)
		return `${counted(head.taught, "example")} taught, and not yet trained.`;
	return `Version ${head.version} is in use. ${counted(head.taught, "example")} taught` +
		(head.pending ? `, with ${counted(head.pending, "change")} since the last training.` : ".");
}

function versionRow({ version, accuracy, serving, published, examples, trained, note }) {
	const bar = element("span", { className: "bar" });
	const state = serving ? "in use" : published ? "" : "held back";
	const title = `${counted(examples, "example")}, trained ${new Date(trained).toLocaleString()}. ${note}`;

	bar.style.setProperty("--share", percent(accuracy ?? 0));
	return element("tr", { className: serving ? "serving" : "", title },
		element("th", { scope: "row" }, `v${version}`),
		element("td", { className: "gauge" }, bar),
		element("td", { className: "figure" }, accuracy === null ? "–" : percent(accuracy, 1)),
		element("td", { className: "quiet" }, state));
}

function storeEntry(name, state, trouble, ...lines) {
	return element("li", { className: trouble ? "trouble" : "" },
		element("strong", {}, name), " ", element("span", { className: "state" }, state),
		...lines.filter((line) => line).map((line) => element("div", { className: "quiet" }, line)));
}

function describeCounts({ photos, stale, skipped }) {
	return [counted(photos, "photo"), stale && `${number(stale)} waiting`, skipped && `${number(skipped)} skipped`]
		.filter((part) => part).join(", ");
}

function nodeEntry(node) {
	const answers = node.present && node.photos !== null;
	const state = !node.present ? "away" : !answers ? "not answering" : node.problem ? "in trouble" : "ready";
	const version = Object.hasOwn(node.heads, place.head) && node.heads[place.head].version;
	const role = (node.role === "both" ? "store and tuner" : node.role) + (node.leader ? ", leading" : "");

	return storeEntry(node.name, state, state !== "ready",
		[role, node.device, version && `version ${version}`].filter((part) => part).join(" · "),
		answers && node.role !== "tuner" && describeCounts(node), node.problem);
}

function storeEntries(status) {
	if (status.failure)
		return [storeEntry("This agent", "not answering", true, status.failure)];
	if (status.nodes)
		return status.nodes.map(nodeEntry);

	const { busy, error, device } = status.agent;

	return [storeEntry("This agent", error ? "in trouble" : busy ? "working" : "ready", error,
		describeCounts(status), `${status.model} · ${device}`, error,
		status.role && "It is one store of a cluster. A tuner's page shows them all.")];
}

const model = {
	status: null,
	training: false,
	onTrained: null,

	async refresh() {
		try {
			this.status = await call("status");
		} catch (error) {
			this.status = { heads: [], ...this.status, failure: error.message };
		}
		this.draw();
	},

	async refreshVersions() {
		const head = place.head;
		const { versions = [], failure } = await call("versions", { head })
			.catch((error) => ({ failure: sentence(error.message) }));
		const shown = versions.sort((a, b) => b.version - a.version).slice(0, VERSIONS_SHOWN);

		if (head !== place.head)
			return;
		redraw(byId("versions"), shown, () => shown.map(versionRow));
		byId("versions-note").textContent = failure ?? (!shown.length ? "Nothing has been trained yet." :
			shown[0].accuracy === null ? "Measuring it takes more taught photos." :
			shown[0].classes === 1 ? "With one label, it is how well your examples are told from other photos." :
			"On taught photos that were kept out of training.");
	},

	draw() {
		const status = this.status ?? { heads: [] };
		const head = status.heads.find((one) => one.head === place.head);
		const names = [...new Set([place.head, ...status.heads.map((one) => one.head)])].sort();
		const training = this.training || status.training;

		byId("head-row").hidden = names.length < 2;
		redraw(byId("head"), [names, place.head], () => names.map((name) =>
			element("option", { selected: name === place.head }, name)));
		byId("standing").textContent = this.status ? describeStanding(head) : "";
		byId("train").textContent = training ? "Training…" : "Train";
		byId("train").disabled = training || !head?.taught;
		byId("stores-title").textContent = status.nodes ? "Stores" : "Store";
		redraw(byId("stores"), [status, place.head], () => (this.status ? storeEntries(status) : []));
	},

	report(text, trouble) {
		Object.assign(byId("outcome"), { textContent: text, className: trouble ? "warning" : "quiet" });
		notice.show(text, { trouble });
	},

	async train() {
		if (this.training)
			return;
		this.training = true;
		byId("outcome").textContent = "";
		this.draw();
		try {
			await teacher.queue;
			await this.refresh();
			if (!this.status.failure && !this.status.heads.some((one) => one.head === place.head && one.taught))
				throw new Error("First confirm or correct some photos.");

			const { version, published, examples, objection, missing } = await post("train", { head: place.head });
			const lacking = missing.length ? ` It went without ${missing.map(({ name }) => name).join(", ")}.` : "";

			if (published)
				this.report(`Version ${version} learned from ${counted(examples, "photo")}, and the library is relabelled.${lacking}`);
			else
				this.report(`Version ${version} was held back. ${objection ? sentence(objection) : ""}${lacking}`, true);
			this.onTrained(published);
		} catch (error) {
			this.report(sentence(error.message), true);
		}
		this.training = false;
		this.refresh();
	},
};
