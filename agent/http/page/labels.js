// SPDX-License-Identifier: MIT
//
// The list of views and labels, and the words that the text fields offer.

const LABELS_AT_FIRST = 25;

const sidebar = {
	labels: [],
	minScore: null, // from which the agent counts a predicted label
	unfolded: new Set(), // heads that show all of their labels

	async refresh() {
		const reply = await call("labels");

		this.labels = reply.labels.sort((a, b) => b.photos - a.photos || a.name.localeCompare(b.name));
		this.minScore = reply.min_score;
		this.draw();
	},

	entry(view, name, count) {
		const link = viewLink(view, element("span", {}, name),
			count && element("span", { className: "quiet" }, number(count)));

		if (link.search === location.search)
			link.setAttribute("aria-current", "page");
		return element("li", {}, link);
	},

	section(head) {
		const labels = this.labels.filter((label) => label.head === head);
		const shown = this.unfolded.has(head) ? labels : labels.slice(0, LABELS_AT_FIRST);
		const unfold = () => {
			this.unfolded.add(head);
			this.draw();
		};

		return element("section", {},
			element("h2", {}, headTitle(head)),
			element("ul", { className: "links" }, ...shown.map(({ name, photos }) =>
				this.entry({ label: name, head, min_score: this.minScore, labels_only: 1 }, name, photos))),
			shown.length < labels.length &&
				element("button", { className: "plain", onclick: unfold }, `Show all ${number(labels.length)}`));
	},

	draw() {
		const heads = [...new Set(this.labels.map((label) => label.head))]
			.sort((a, b) => (a === BASE_HEAD) - (b === BASE_HEAD) || a.localeCompare(b));
		const names = (labels) => [...new Set(labels.map((label) => label.name))].sort();
		const options = (words) => words.map((value) => element("option", { value }));

		redraw(byId("views"), location.search, () => [
			this.entry({}, "Newest photos"),
			this.entry({ view: "worth" }, "Worth teaching"),
		]);
		redraw(byId("labels"), [this.labels, [...this.unfolded], location.search],
			() => heads.map((head) => this.section(head)));
		redraw(byId("all-labels"), names(this.labels), options);
		redraw(byId("own-labels"), names(this.labels.filter(({ head }) => head === place.head)), options);
	},
};
