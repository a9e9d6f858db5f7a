// SPDX-License-Identifier: MIT
/*
 * The marks lie in pages, "forgotten.NAME.SERIAL.PAGE". The header, "forgotten.NAME", has their
 * serial number and their count, and is written last. A catalog notes its own serial number, so a
 * restored one is known by having a lower one than the key-value store.
 */
#include "cluster/forgotten_mirror.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/text.h"
#include "catalog/cursors.h"
#include "catalog/forgotten.h"
#include "catalog/maintenance/maintenance.h"
#include "catalog/properties.h"
#include "rpc/crypto/encrypt_stored_values.h"

/* The first word of its keys in the key-value store, and the name of its note in a catalog. */
#define FORGOTTEN "forgotten"

#define PAGE_BYTES (KV_VALUE_LIMIT / 2)
#define KEY_SIZE (KV_KEY_SIZE + 48)

/* A serial number of 0 means that there is none. */
struct header {
	int64_t serial, pages;
};

struct note {
	int64_t serial;
	struct digest digest; /* of the marks that had that number */
};

static void page_key(char key[KEY_SIZE], const char *store, int64_t serial, int64_t page)
{
	snprintf(key, KEY_SIZE, FORGOTTEN ".%s.%" PRId64 ".%" PRId64, store, serial, page);
}

static int read_header(struct header *header, struct cluster *cluster, const char *store,
		       struct error *err)
{
	json_t *value;
	int ret = kv_get(cluster->kv, BUCKET_DURABLE, kv_key(FORGOTTEN, store), &value, NULL, err);

	header->serial = MIN(MAX(fields_number(value, "serial"), 0), INT64_MAX / 2);
	header->pages = MAX(fields_number(value, "pages"), 1);
	json_decref(value);
	return MIN(ret, 0);
}

int mirror_find_serial(struct cluster *cluster, const char *store, int64_t *serial,
		       struct error *err)
{
	struct header header;
	int ret = read_header(&header, cluster, store, err);

	*serial = header.serial;
	return ret;
}

static int read_note(struct note *note, struct catalog *catalog, struct error *err)
{
	struct bytes value = { 0 };
	int ret = property_load(catalog, FORGOTTEN, &value, err);

	*note = (struct note){ 0 };
	if (ret > 0 && value.size == sizeof(*note))
		memcpy(note, value.data, sizeof(*note));
	bytes_release(&value);
	return MIN(ret, 0);
}

static int write_note(const struct note *note, struct catalog *catalog, struct error *err)
{
	struct slice value = { .data = (const uint8_t *)note, .size = sizeof(*note) };
	int ret = catalog_begin_write(catalog, err);

	if (!ret)
		ret = property_store(catalog, FORGOTTEN, value, err);
	return catalog_end(catalog, ret, err);
}

/* Returns 1, or 0 if a page is missing or is not this store's. */
static int read_pages(struct bytes *marks, const struct header *header, struct cluster *cluster,
		      struct error *err)
{
	int ret = 1;

	for (int64_t page = 0; ret > 0 && page < header->pages; page++) {
		char key[KEY_SIZE];
		json_t *value;

		page_key(key, cluster->credentials->self.name, header->serial, page);
		ret = kv_get(cluster->kv, BUCKET_DURABLE, key, &value, NULL, err);
		if (ret > 0)
			ret = cipher_decrypt(cluster->credentials, key, value, marks, err);
		json_decref(value);
	}
	return ret;
}

static int log_version(void *context, const char *head, int version)
{
	log_warning("version %d of the head '%s' learned from photos that are now forgotten",
		    version, head);
	return 0;
}

static int count_path(void *context, const char *path, bool shared)
{
	++*(uint64_t *)context;
	return 0;
}

/*
 * @note becomes that of the key-value store's marks. If those are lost it has no digest, so they
 * are replaced.
 */
static int apply(struct note *note, const struct header *header, struct cluster *cluster,
		 struct catalog *catalog, struct error *err)
{
	uint64_t paths = 0;
	struct forget_visitor visitor = { .tainted = log_version,
					  .path = count_path,
					  .context = &paths };
	struct bytes marks = { 0 };
	int ret = read_pages(&marks, header, cluster, err);

	*note = (struct note){ .serial = header->serial };
	if (!ret)
		log_warning("NATS has lost what this store has forgotten, so photos that were "
			    "forgotten since its catalog's backup may be back: forget them again");
	if (ret <= 0)
		goto out;
	ret = forgotten_import(catalog, bytes_slice(&marks), &visitor, err);
	if (ret) {
		error_prefix(err, "cannot yet erase what was forgotten since the catalog's backup");
		goto out;
	}
	if (paths)
		log_note("erased %s path%s forgotten since the catalog's backup",
			 text_number(paths), text_plural(paths));
	if (digest_memory(&note->digest, marks.data, marks.size))
		ret = error_memory(err);
out:
	bytes_release(&marks);
	return ret;
}

/*
 * Give @note the next serial number if the catalog's marks are no longer those that it stands for.
 */
static int number_marks(struct note *note, struct catalog *catalog, struct error *err)
{
	struct bytes marks = { 0 };
	struct digest digest;
	int ret = forgotten_export(catalog, &marks, err);

	if (!ret && digest_memory(&digest, marks.data, marks.size))
		ret = error_memory(err);
	if (!ret && (marks.size || note->serial) && !digest_equal(&digest, &note->digest))
		*note = (struct note){ .serial = note->serial + 1, .digest = digest };
	bytes_release(&marks);
	return ret;
}

static int sync_locked(struct mirror *mirror, struct cluster *cluster, struct catalog *catalog,
		       struct error *err)
{
	int64_t cursor, noted;
	struct header header;
	struct note note;
	int ret;

	ret = read_header(&header, cluster, cluster->credentials->self.name, err);
	if (ret)
		return ret;
	mirror->saved = header.serial;
	ret = read_note(&note, catalog, err);
	if (ret)
		return ret;
	noted = note.serial;
	if (header.serial > noted) {
		mirror->behind = true;
		ret = apply(&note, &header, cluster, catalog, err);
		if (ret)
			return ret;
	}
	mirror->behind = false;
	mirror->applied = !mirror->restored;

	ret = photos_cursor(catalog, &cursor, err);
	if (!ret && (cursor != mirror->cursor || note.serial != noted))
		ret = number_marks(&note, catalog, err);
	if (!ret && note.serial != noted)
		ret = write_note(&note, catalog, err);
	if (ret)
		return ret;
	mirror->serial = note.serial;
	mirror->cursor = cursor;
	return 0;
}

/* A catalog that was not restored has no cause to wait for NATS, so it is served without it. */
int mirror_sync(struct mirror *mirror, struct cluster *cluster, struct catalog *catalog,
		struct error *err)
{
	int ret = 0;

	pthread_mutex_lock(&mirror->lock);
	if (!mirror->applied) {
		ret = cursor_was_restored(catalog, err);
		if (ret > 0 && !mirror->restored)
			log_note("the catalog was restored or moved, so no photo is shown until "
				 "NATS has said which were forgotten");
		mirror->restored = ret != 0;
	}
	if (ret >= 0)
		ret = sync_locked(mirror, cluster, catalog, err);
	cluster->may_show_photos = !mirror->restored && !mirror->behind;
	pthread_mutex_unlock(&mirror->lock);
	return ret;
}

/* If the mark cannot be cleared, as on a full disk, the next start only checks again. */
void mirror_finish_restore(struct mirror *mirror, struct cluster *cluster, struct catalog *catalog)
{
	pthread_mutex_lock(&mirror->lock);
	if (mirror->restored) {
		cursor_clear_restored(catalog, &(struct error){ 0 });
		mirror->restored = false;
		mirror->applied = true;
		cluster->may_show_photos = !mirror->behind;
	}
	pthread_mutex_unlock(&mirror->lock);
}

/* A record of the call "mirror". */
struct page {
	int64_t serial;
	json_t *value; /* encrypted, as it is to be stored */
};

static const struct struct_field page_fields[] = {
	FIELD_INT(struct page, serial, 1, INT64_MAX / 2),
	FIELD_JSON(struct page, value),
};
static const struct struct_type page_type = STRUCT_TYPE(struct page, page_fields);

const struct operation mirror_operation = {
	.name = "mirror",
	.callers = ROLES_IN_CHARGE,
	.answerers = ROLE_STORE,
	.record = &page_type,
};

/* Marks that change meanwhile get the next serial number at the next sync, and are saved again. */
int mirror_send(struct mirror *mirror, struct cluster *cluster, struct operation_call *call,
		struct error *err)
{
	struct bytes marks = { 0 };
	struct slice rest;
	struct page page;
	int ret = mirror_sync(mirror, cluster, call->ctx->catalog, err);

	page.serial = mirror->serial;
	if (ret || page.serial == mirror->saved)
		return ret;
	ret = forgotten_export(call->ctx->catalog, &marks, err);
	rest = bytes_slice(&marks);
	for (int64_t number = 0; !ret && (rest.size || !number); number++) {
		struct slice some = slice_take_up_to(&rest, PAGE_BYTES);
		char key[KEY_SIZE];

		page_key(key, cluster->credentials->self.name, page.serial, number);
		page.value = cipher_encrypt(cluster->credentials, key, some);
		ret = page.value ? call->emit(call, &page, err) : error_memory(err);
		json_decref(page.value);
	}
	bytes_release(&marks);
	return ret;
}

/* Put the pages that the store sends in NATS, and describe them in @header. */
static int save_pages(struct header *header, struct cluster *cluster, const char *store,
		      struct error *err)
{
	struct memory_pool pool = { 0 };
	struct reply_reader reader = { .operation = &mirror_operation,
				       .pool = &pool,
				       .most = KV_VALUE_LIMIT };
	int ret;

	ret = cluster_dial(cluster, store, ROLE_STORE, &reader.link, err);
	if (ret)
		return ret;
	ret = call_start(reader.link, &mirror_operation, NULL, err);
	while (!ret && (ret = reply_next(&reader, err)) > 0) {
		const struct page *page = reader.record;
		char key[KEY_SIZE];

		if (header->pages && page->serial != header->serial) {
			ret = error_malformed(err, "a page of marks has the wrong serial number");
			break;
		}
		header->serial = page->serial;
		page_key(key, store, page->serial, header->pages++);
		ret = kv_put(cluster->kv, BUCKET_DURABLE, key, page->value, err);
	}
	reply_release(&reader);
	link_close(reader.link);
	pool_release(&pool);
	return ret;
}

/* Higher serial numbers stay, since another host may be saving those. */
static int erase_pages_before(struct kv_store *kv, const char *store, int64_t serial,
			      struct error *err)
{
	const char *prefix = kv_key(FORGOTTEN, store);
	struct word_list keys;
	int ret = kv_list(kv, BUCKET_DURABLE, prefix, &keys, err);

	for (size_t i = 0; !ret && i < keys.count; i++)
		if (strtoll(keys.words[i] + strlen(prefix) + 1, NULL, 10) < serial)
			ret = kv_erase(kv, BUCKET_DURABLE, keys.words[i], err);
	word_list_release(&keys);
	return ret;
}

int mirror_save(struct cluster *cluster, const char *store, struct error *err)
{
	struct header header = { 0 };
	json_t *value;
	int ret = save_pages(&header, cluster, store, err);

	if (ret || !header.pages)
		goto out;
	value = json_pack("{sI sI}", "serial", (json_int_t)header.serial, "pages",
			  (json_int_t)header.pages);
	ret = kv_put(cluster->kv, BUCKET_DURABLE, kv_key(FORGOTTEN, store), value, err);
	json_decref(value);
	if (ret)
		goto out;
	kv_notify(cluster->kv);
	ret = erase_pages_before(cluster->kv, store, header.serial, err);
out:
	if (ret)
		error_prefix(err, "what %s has forgotten is not yet safe from a restored backup",
			     store);
	return ret;
}

int mirror_erase(struct kv_store *kv, const char *store, struct error *err)
{
	int ret = kv_erase(kv, BUCKET_DURABLE, kv_key(FORGOTTEN, store), err);

	if (ret)
		return ret;
	return erase_pages_before(kv, store, INT64_MAX, err);
}
