// SPDX-License-Identifier: MIT
#include "show.h"

#include <sys/sysmacros.h>

#include "exchange/records.h"
#include "rpc/net/endpoint.h"

#define name_of(names, value) \
	((value) < ARRAY_SIZE(names) && (names)[value] ? (names)[value] : "unknown")

static json_t *describe(const struct control_message *message)
{
	static const char *const roles[] = { "unset", "store", "tuner", "both" };
	static const char *const transports[] = { "auto", "tcp", "rdma" };
	const uint32_t *numbers = message->numbers;
	json_t *name = records_string(message->name);

	if (message->present >> NDPIPE_A_DEVICE & 1)
		return json_pack("{so so sI sI sI}", "name", name, "number",
				 json_sprintf("%u:%u", major(numbers[NDPIPE_A_DEVICE]),
					      minor(numbers[NDPIPE_A_DEVICE])),
				 "tags", (json_int_t)numbers[NDPIPE_A_TAGS], "stale",
				 (json_int_t)numbers[NDPIPE_A_STALE_TAGS], "table_kib",
				 (json_int_t)numbers[NDPIPE_A_TABLE_KIB]);
	if (message->present >> NDPIPE_A_ADDRESS & 1)
		return json_pack("{so ss ss}", "name", name, "address",
				 endpoint_text(&(struct endpoint){ .address = message->address }),
				 "transport", name_of(transports, numbers[NDPIPE_A_TRANSPORT]));
	return json_pack("{so ss}", "name", name, "role", name_of(roles, numbers[NDPIPE_A_ROLE]));
}

/* The module lets only plain characters into its names. */
static void print_line(const char *title, json_t *object)
{
	const char *key;
	json_t *value;

	printf("%-11s", title);
	json_object_foreach(object, key, value) {
		if (json_is_integer(value))
			printf("  %s %" JSON_INTEGER_FORMAT, key, json_integer_value(value));
		else
			printf("  %s %s", key,
			       json_string_length(value) ? json_string_value(value) : "unset");
	}
	putchar('\n');
}

static int collect(void *list, const struct control_message *message)
{
	return json_array_append_new(list, describe(message)) ? -ENOMEM : 0;
}

static int flush(struct error *err)
{
	return fflush(stdout) ? error_errno(err, "cannot write") : 0;
}

int show_status(struct control *control, bool json, struct error *err)
{
	static const enum ndpipe_command questions[] = { NDPIPE_CMD_GET_NODE,
							 NDPIPE_CMD_GET_DEVICES,
							 NDPIPE_CMD_GET_PEERS };
	static const char *const titles[] = { "node", "device", "peer" };
	json_t *answers[] = { json_array(), json_array(), json_array() }, *status;
	int ret = 0;

	for (size_t i = 0; !ret && i < ARRAY_SIZE(questions); i++) {
		ret = control_request(control, &(struct control_message){ .command = questions[i] },
				      collect, answers[i], err);
		for (size_t k = 0; !ret && !json && k < json_array_size(answers[i]); k++)
			print_line(titles[i], json_array_get(answers[i], k));
	}
	if (!ret && !json && !json_array_size(answers[1]))
		puts("No device is attached: run 'ndpctl attach DEVICE'.");
	status = json_pack("{sO? so so}", "node", json_array_get(answers[0], 0), "devices",
			   answers[1], "peers", answers[2]);
	if (!ret && json)
		ret = records_write_json(stdout, status);
	json_decref(answers[0]);
	json_decref(status);
	if (ret)
		return ret == -ENOMEM ? error_memory(err) : ret;
	return flush(err);
}

static int print_change(void *json, const struct control_message *message)
{
	static const char *const changes[] = {
		[NDPIPE_CMD_SET_NODE] = "set",
		[NDPIPE_CMD_ATTACH] = "attach",
		[NDPIPE_CMD_DETACH] = "detach",
		[NDPIPE_CMD_ADD_PEER] = "peer add",
		[NDPIPE_CMD_REMOVE_PEER] = "peer remove",
	};
	const char *change = name_of(changes, message->command);
	json_t *object = describe(message);
	int ret = 0;

	if (*(bool *)json)
		ret = json_object_set_new(object, "change", json_string(change)) ?
			-ENOMEM :
			records_write_json(stdout, object);
	else
		print_line(change, object);
	json_decref(object);
	return ret;
}

int show_changes(struct control *control, bool json, struct error *err)
{
	int ret = control_subscribe(control, err);

	if (!ret)
		fputs("ndpctl: listening for changes\n", stderr);
	while (!ret) {
		ret = control_receive(control, print_change, &json, err);
		if (!ret)
			ret = flush(err);
	}
	return ret == -ENOMEM ? error_memory(err) : ret;
}
