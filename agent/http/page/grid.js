// SPDX-License-Identifier: MIT
//
// The photos of the present view, fetched a page at a time, and which of them are selected.

const PAGE_SIZE = 60;
const IMAGE_TRIES = 2;

const keyOf = (photo) => `${photo.host}/${photo.id}`;
const fileName = (photo) => photo.path.slice(photo.path.lastIndexOf("/") + 1);

function thumbnailAddress(photo, size) {
	const { host, sha256 } = photo;

	return address(`api/v1/photos/${photo.id}/thumbnail`, { host, sha256, size });
}

// The labels that a photo goes by: those that it was taught, or else the prediction that fits the view.
function labelsOf(photo) {
	const from = (head) => photo.labels.filter((label) => label.head === head);
	const heads = [place.head, place.get("head")], sought = place.get("label");
	const taught = heads.map((head) => from(head).filter((label) => label.source === "taught"));

	if (taught.some((labels) => labels.length))
		return taught.find((labels) => labels.length);

	// A search for a synonym or a parent class has matched the model's own labels.
	const order = sought ? [heads[1], BASE_HEAD, heads[0]] : [...heads, BASE_HEAD];
	const named = sought && [...heads, BASE_HEAD].flatMap(from).find(({ name }) => sameName(name, sought));

	return named ? [named] : [...order.flatMap(from), ...photo.labels].slice(0, 1);
}

const isTaught = (photo) => labelsOf(photo)[0]?.source === "taught";

// These are all true of a photo at once, where a classifier's labels are its guesses at one.
const isFromVocabulary = (label) => label.head === BASE_HEAD && label.version > 0;

function describeLabel(label) {
	return label.source === "taught" ? `${label.name} (taught)` : `${label.name} ${percent(label.score)}`;
}

// A browser makes six requests to us at a time, so a store that has stalled must not be given them all.
const storeImages = {
	AT_ONCE: 3,
	stores: new Map(), // by host: how many images are loading, and those that wait
	observer: new IntersectionObserver((entries) => {
		for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
			storeImages.observer.unobserve(target);
			storeImages.add(target);
		}
	}, { rootMargin: "100%" }),

	add(image) {
		const { host } = image.photo;

		if (!this.stores.has(host))
			this.stores.set(host, { loading: 0, waiting: [] });
		this.stores.get(host).waiting.push(image);
		this.advance(this.stores.get(host));
	},

	async advance(store) {
		while (store.loading < this.AT_ONCE && store.waiting.length) {
			const image = store.waiting.shift();

			if (!image.isConnected)
				continue;
			store.loading++;
			image.src = thumbnailAddress(image.photo);
			await new Promise((resolve) => {
				image.addEventListener("load", resolve);
				image.addEventListener("error", resolve);
			});
			store.loading--;
		}
	},
};

function makeThumbnail(photo) {
	const loading = photo.host ? "eager" : "lazy";
	const image = element("img", { loading, decoding: "async", alt: "", draggable: false, photo });
	let tries = 0;

	function load() {
		if (photo.host)
			storeImages.observer.observe(image);
		else
			image.src = thumbnailAddress(photo);
	}

	image.onerror = async () => {
		if (++tries >= IMAGE_TRIES)
			return image.replaceWith(element("span", { className: "absent" }, "No picture"));
		await pause(1);
		load();
	};
	load();
	return image;
}

// A search is in order of its own score, which need not be that of any of the photo's labels.
function describeScore(photo, label) {
	const sought = place.get("label");

	if (!sought || photo.match === undefined)
		return label ? percent(label.score) : "";
	return percent(photo.match) + (label && sameName(label.name, sought) ? "" : " match");
}

function fillCaption(card, photo) {
	const labels = labelsOf(photo);
	const taught = isTaught(photo);
	const names = labels.map((label) => label.name).join(", ");
	const others = photo.labels.filter((label) => isFromVocabulary(label) &&
		!labels.some(({ name }) => sameName(name, label.name)));

	card.photo = photo;
	card.classList.toggle("taught", taught);
	card.querySelector(".name").textContent = names || "No label";
	card.querySelector(".score").textContent = taught ? "taught" : describeScore(photo, labels[0]);
	card.querySelector(".others").textContent = others.map((label) => label.name).join(", ");
}

function makeCard(photo) {
	const where = photo.host ? `${photo.host}: ` : "";
	const card = element("li", { className: "card", tabIndex: -1, title: where + photo.path },
		makeThumbnail(photo),
		element("span", { className: "name" }),
		element("span", { className: "score" }),
		element("span", { className: "others" }),
		element("span", { className: "file" }, where + fileName(photo)));

	card.setAttribute("role", "option");
	card.setAttribute("aria-selected", false);
	fillCaption(card, photo);
	return card;
}

const grid = {
	list: byId("grid"),
	cards: new Map(), // by keyOf()
	selected: new Set(),
	cursor: null, // the card that keys act on
	listing: null, // an answer is dropped once its listing has been replaced
	onSelect: null,

	// @view has the route, its parameters, and what to say when it has no photos.
	open(view) {
		this.listing = { view, offset: 0, more: true };
		this.cards.clear();
		this.cursor = null;
		this.list.replaceChildren();
		storeImages.observer.disconnect();
		this.select([...this.selected], false);
		byId("missing").hidden = byId("advice").hidden = true;
		return this.extend();
	},

	async extend() {
		const listing = this.listing;

		if (!listing?.more || listing.loading)
			return;
		listing.loading = true;
		byId("end").textContent = "Loading…";
		try {
			const page = { ...listing.view.parameters, offset: listing.offset, limit: PAGE_SIZE };
			const reply = await call(listing.view.route, page);

			if (listing === this.listing)
				this.take(reply);
		} catch (error) {
			if (listing === this.listing)
				this.fail(error);
		}
		listing.loading = false;
		// A tall window may still show the end.
		endWatcher.unobserve(byId("end"));
		endWatcher.observe(byId("end"));
	},

	take({ photos, more, hints, missing, notice: advice }) {
		const listing = this.listing;

		for (const photo of photos) {
			// The catalog may change between pages, so a photo can come twice.
			if (this.cards.has(keyOf(photo)) || (place.get("untaught") && isTaught(photo)))
				continue;
			this.cards.set(keyOf(photo), makeCard(photo));
			this.list.append(this.cards.get(keyOf(photo)));
		}
		Object.assign(listing, { more, offset: listing.offset + photos.length });
		if (!this.cursor && this.cards.size)
			(this.cursor = this.list.firstChild).tabIndex = 0;

		byId("missing").hidden &&= !missing.length;
		if (missing.length)
			byId("missing").textContent = `Photos on ${missing.map(({ name }) => name).join(", ")} are left out: ${missing[0].reason}.`;
		Object.assign(byId("advice"), { hidden: !advice, textContent: advice ? `Note: ${advice}.` : "" });
		byId("end").replaceChildren(more ? "" : listing.offset ? counted(this.cards.size, "photo") : listing.view.empty);
		if (!this.cards.size && hints.length)
			byId("end").append(" Try ", ...hints.flatMap((label) => [viewLink({ label }, label), ", "]).slice(0, -1), ".");
	},

	fail(error) {
		const retry = () => {
			this.listing.more = true;
			this.extend();
		};

		this.listing.more = false;
		byId("end").replaceChildren(sentence(error.message), " ", element("button", { onclick: retry }, "Try again"));
	},

	update(photos) {
		for (const photo of photos) {
			const card = this.cards.get(keyOf(photo));

			if (card)
				fillCaption(card, { match: card.photo.match, ...photo });
		}
	},

	select(cards, selected) {
		for (const card of cards) {
			card.setAttribute("aria-selected", selected);
			this.selected[selected ? "add" : "delete"](card);
		}
		this.onSelect();
	},

	// The selection, or else the card that has the keyboard.
	targets() {
		if (this.selected.size)
			return [...this.selected];
		return this.cursor && this.cursor === document.activeElement ? [this.cursor] : [];
	},

	// With @sweeping, all cards on the way are selected.
	moveTo(card, sweeping) {
		const all = [...this.list.children];
		const [from, to] = [all.indexOf(this.cursor), all.indexOf(card)].sort((a, b) => a - b);

		if (sweeping)
			this.select(all.slice(from, to + 1), true);
		this.cursor.tabIndex = -1;
		this.cursor = Object.assign(card, { tabIndex: 0 });
		card.focus({ preventScroll: true });
	},

	moveBy(columns, rows, sweeping) {
		const all = [...this.list.children];
		const width = getComputedStyle(this.list).gridTemplateColumns.split(" ").length;
		const step = this.cursor === document.activeElement ? columns + rows * width : 0;

		if (!this.cursor)
			return;
		this.moveTo(all[all.indexOf(this.cursor) + step] ?? this.cursor, sweeping);
		this.cursor.scrollIntoView({ block: "nearest" });
	},
};

const endWatcher = new IntersectionObserver(
	(entries) => entries.at(-1).isIntersecting && grid.extend(),
	{ rootMargin: "600px" });

function viewPhoto(photo) {
	const heads = [...new Set(photo.labels.map((label) => label.head))];
	const facts = [
		["File", photo.path],
		["Store", photo.host],
		["Size", `${photo.width} × ${photo.height}`],
		["Taken", photo.taken?.replace("T", " ")],
		["Warning", photo.warning],
		...heads.map((head) => [
			headTitle(head),
			photo.labels.filter((label) => label.head === head)
				.filter((label, rank) => !rank || label.score >= 0.005).map(describeLabel).join(", "),
		]),
	];

	byId("picture").removeAttribute("src");
	byId("picture").src = thumbnailAddress(photo, Math.min(Math.max(photo.width, photo.height, 384), 1600));
	byId("facts").replaceChildren(...facts.filter(([, value]) => value)
		.flatMap(([name, value]) => [element("dt", {}, name), element("dd", {}, value)]));
	byId("viewer").showModal();
}
