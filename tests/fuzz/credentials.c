// SPDX-License-Identifier: MIT
/* The text of a cluster: a peer's line, an address, base64, a seal, and a folder's settings. */
#include "tests/fuzz/fuzz.h"

#include "base/encoding/base64.h"
#include "cluster/peer_addresses.h"
#include "cluster/setup/setup.h"
#include "rpc/crypto/signed_json.h"

static char folder[PATH_MAX];
static struct credentials *own;
static struct error err;

static void remove_folder(void)
{
	scratch_remove(folder);
}

static void make_cluster(void)
{
	scratch_folder(folder);
	require(!setup_init(folder, &(struct word_list){ (char *[]){ "a:1" }, 1 }, 1, &err));
	require(!credentials_load(&own, folder, &err));
	atexit(remove_folder);
}

static void parse_words(const char *text)
{
	struct endpoint first, second;
	struct bytes bytes = { 0 };

	peer_check(text, &err);
	if (!endpoint_parse_numeric(&first, text, &err)) {
		require(!endpoint_parse_numeric(&second, endpoint_text(&first), &err));
		require(endpoint_port(&first) == endpoint_port(&second));
	}
	if (base64_decode(&bytes, text))
		require(bytes.size <= strlen(text));
	bytes_release(&bytes);
}

/* The input replaces fields of a sound seal, so that it gets past the first check. */
static void open_seal(const char *text)
{
	json_t *changes = json_loads(text, 0, NULL), *sealed = seal_make(own, "p", json_true());
	json_t *value;

	if (!json_object_update(sealed, changes) &&
	    !seal_open(own, "p", sealed, ROLE_ADMIN, &value, &(struct identity){ 0 }, &err))
		require(json_is_true(value));
	json_decref(sealed);
	json_decref(changes);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	char *text = strndup((const char *)data, size), path[PATH_MAX];
	struct credentials *loaded;

	if (!own)
		make_cluster();
	parse_words(text);
	open_seal(text);
	scratch_write(path, folder, SETTINGS_FILE, data, size);
	if (!credentials_load(&loaded, folder, &err))
		require(loaded->lease_seconds > 0 && loaded->servers[loaded->server_count - 1]);
	credentials_free(loaded);
	free(text);
	return 0;
}
