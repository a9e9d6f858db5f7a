// SPDX-License-Identifier: MIT
//
// Confirming and correcting labels, and taking that back. A request is the body of "POST teach".

const REQUEST_PHOTOS = 1000; // the most that a request may have

// What confirming a photo confirms: the label that was searched for, or else its own.
const claimOf = (photo) => place.get("label") ?? labelsOf(photo)[0]?.name;

function taughtNames(photo, head) {
	return photo.labels.filter((label) => label.head === head && label.source === "taught")
		.map((label) => label.name);
}

// One request for each label that @namesOf gives for any of the photos.
function requestsFor(photos, namesOf, options) {
	const requests = new Map();

	for (const photo of photos) {
		for (const label of namesOf(photo).filter((name) => name)) {
			if (!requests.has(label))
				requests.set(label, { ...options, label, photos: [] });
			requests.get(label).photos.push(photo);
		}
	}
	return [...requests.values()];
}

// Rows do not show negatives, so one that a request overwrote is not brought back.
function reverse({ head, label, photos, negative, replace }) {
	const had = (photo) => taughtNames(photo, head).some((name) => sameName(name, label));
	const lost = (photo) => taughtNames(photo, head)
		.filter((name) => (sameName(name, label) ? negative : replace));

	return [
		...requestsFor(photos, (photo) => (had(photo) ? [] : [label]), { head, remove: true }),
		...requestsFor(photos, lost, { head }),
	];
}

const teacher = {
	reversals: [], // for each step so far, the requests that take it back
	queue: Promise.resolve(), // steps run in the order of their keys
	onTaught: null,

	// Returns the refusals.
	async send(requests) {
		const refusals = [];

		for (const request of requests) {
			for (let start = 0; start < request.photos.length; start += REQUEST_PHOTOS) {
				const photos = request.photos.slice(start, start + REQUEST_PHOTOS)
					.map(({ id, host, sha256 }) => ({ id, host, sha256 }));
				const reply = await post("teach", { ...request, photos });

				grid.update(reply.photos);
				refusals.push(...reply.refusals);
				for (const photo of reply.photos)
					grid.cards.get(keyOf(photo))?.classList.toggle("denied", !!request.negative);
			}
		}
		return refusals;
	},

	enqueue(step) {
		this.queue = this.queue.then(step)
			.catch((error) => notice.show(sentence(error.message), { trouble: true }))
			.then(() => void this.onTaught());
	},

	// @nameOf gives each selected photo's label, and @tell says what was done.
	teach(nameOf, options, tell) {
		const cards = grid.targets(), head = place.head;

		this.enqueue(async () => {
			const photos = cards.map((card) => card.photo).filter(nameOf);
			const requests = requestsFor(photos, (photo) => [nameOf(photo)], { ...options, head });

			if (!requests.length)
				return notice.show(cards.length ? "There is no label yet: type one." : "Select a photo first.");

			const refusals = await this.send(requests);
			const what = requests.length > 1 ? "their labels" : quoted(requests[0].label);

			this.reversals.push(requests.flatMap(reverse));
			grid.select(cards, false);
			if (refusals.length)
				notice.show(`${counted(refusals.length, "photo")} could not be taught: ${refusals[0].error}`, { trouble: true });
			else
				notice.show(tell(counted(photos.length, "photo"), what), { undoable: true });
		});
	},

	confirm() {
		this.teach(claimOf, {}, (photos, label) => `Confirmed ${label} for ${photos}.`);
	},

	deny() {
		this.teach(claimOf, { negative: true }, (photos, label) => `Ruled out ${label} for ${photos}.`);
	},

	correct(name, replace) {
		this.teach(() => name, { replace }, (photos, label) => `Taught ${label} for ${photos}.`);
	},

	undo() {
		this.enqueue(async () => {
			if (!this.reversals.length)
				return notice.show("There is nothing to undo.");
			await this.send(this.reversals.at(-1));
			this.reversals.pop();
			notice.show("Undone.", { undoable: this.reversals.length > 0 });
		});
	},
};

function showActions() {
	const cards = [...grid.selected];
	const claims = new Set(cards.map((card) => claimOf(card.photo)).filter((name) => name));
	const what = claims.size > 1 ? `, ${claims.size} labels` : claims.size ? `: ${quoted([...claims][0])}` : "";

	byId("actions").hidden = !cards.length;
	byId("selected").textContent = `${number(cards.length)} selected${what}`;
	byId("confirm").hidden = byId("deny").hidden = !claims.size;
	byId("similar").hidden = byId("open").hidden = cards.length !== 1;
}
