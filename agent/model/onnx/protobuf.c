// SPDX-License-Identifier: MIT
#include "model/onnx/protobuf.h"

#include <string.h>

#include "base/bytes.h"
#include "base/file.h"
#include "model/config/config.h"

#define DEPTH_LIMIT 32
#define LENGTH_BYTES 5 /* of a length that is filled in afterwards */
#define FIELD_COST 48 /* the bytes that protobuf-c spends on any field */

#define TENSOR_FLOAT_DATA 4
#define TENSOR_RAW_DATA 9
#define NODE_DOC_STRING 6
#define NODE_METADATA 9
#define SCOPES_KEY "pkg.torch.onnx.name_scopes"

#define VARINT PROTOBUF_C_WIRE_TYPE_VARINT
#define DELIMITED PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED

struct copier {
	int fd;
	size_t at, file_size;
	uint8_t window[4096]; /* of the file */
	size_t window_start, window_end;

	struct bytes copy;
	size_t cost; /* the bytes that the copy will take once it is unpacked */
	struct error *err;
};

struct field {
	uint64_t number, wire_type;
	size_t start, content, end; /* in the file */
};

static int damaged(const struct copier *copier)
{
	return error_set(copier->err, -EINVAL,
			 "it is cut short, damaged or not an ONNX file (at byte %zu)", copier->at);
}

static int read_varint(struct copier *copier, size_t end, uint64_t *number)
{
	*number = 0;
	for (int shift = 0; shift < 64 && copier->at < end; shift += 7) {
		uint8_t byte;

		if (copier->at < copier->window_start || copier->at >= copier->window_end) {
			size_t size = MIN(sizeof(copier->window), copier->file_size - copier->at);
			int ret = file_read_at(copier->fd, copier->window, size, (off_t)copier->at);

			if (ret)
				return error_code(copier->err, ret, "cannot read it");
			copier->window_start = copier->at;
			copier->window_end = copier->at + size;
		}
		byte = copier->window[copier->at++ - copier->window_start];
		*number |= (uint64_t)(byte & 0x7f) << shift;
		if (byte < 0x80)
			return 0;
	}
	return damaged(copier);
}

static int read_field(struct copier *copier, size_t end, struct field *field)
{
	uint64_t tag, size = 0;
	int ret;

	field->start = copier->at;
	ret = read_varint(copier, end, &tag);
	field->number = tag >> 3;
	field->wire_type = tag & 7;
	if (!ret && (field->wire_type == VARINT || field->wire_type == DELIMITED))
		ret = read_varint(copier, end, &size);
	if (ret)
		return ret;
	if (field->wire_type == VARINT)
		size = 0;
	else if (field->wire_type == PROTOBUF_C_WIRE_TYPE_32BIT)
		size = 4;
	else if (field->wire_type == PROTOBUF_C_WIRE_TYPE_64BIT)
		size = 8;
	else if (field->wire_type != DELIMITED)
		return damaged(copier);
	if (!field->number || tag > UINT32_MAX || size > end - copier->at)
		return damaged(copier);
	field->content = copier->at;
	field->end = copier->at + size;
	return 0;
}

static int add_cost(struct copier *copier, size_t cost)
{
	copier->cost += cost;
	if (copier->cost <= MODEL_HEADER_LIMIT)
		return 0;
	return error_set(copier->err, -EFBIG,
			 "apart from its weights, it is over the limit of %zu MiB",
			 MODEL_HEADER_LIMIT / MIB);
}

/* Add @size bytes to the copy, for the caller to fill. */
static int extend(struct copier *copier, size_t size, uint8_t **room)
{
	int ret = add_cost(copier, size);

	if (ret)
		return ret;
	*room = bytes_extend(&copier->copy, size);
	return *room ? 0 : error_memory(copier->err);
}

static int copy_bytes(struct copier *copier, size_t start, size_t end)
{
	uint8_t *room;
	int ret = extend(copier, end - start, &room);

	if (ret)
		return ret;
	if (start >= copier->window_start && end <= copier->window_end)
		memcpy(room, copier->window + (start - copier->window_start), end - start);
	else
		ret = file_read_at(copier->fd, room, end - start, (off_t)start);
	return ret ? error_code(copier->err, ret, "cannot read it") : 0;
}

static void put_padded_varint(uint8_t *to, uint64_t number)
{
	for (int i = 0; i < LENGTH_BYTES; i++, number >>= 7)
		to[i] = (number & 0x7f) | (i + 1 < LENGTH_BYTES ? 0x80 : 0);
}

static int put_field(struct copier *copier, uint64_t number, const void *content, size_t size)
{
	uint8_t *room;
	int ret = extend(copier, LENGTH_BYTES + LENGTH_BYTES + size, &room);

	if (ret)
		return ret;
	put_padded_varint(room, number << 3 | DELIMITED);
	put_padded_varint(room + LENGTH_BYTES, size);
	memcpy(room + LENGTH_BYTES + LENGTH_BYTES, content, size);
	return 0;
}

static int copy_scopes(struct copier *copier, const struct field *field)
{
	size_t size = field->end - field->content;
	Onnx__StringStringEntryProto *entry;
	uint8_t bytes[2048];
	int ret = 0;

	/* Scopes only name blocks, so a list that cannot be read is no reason to refuse. */
	if (size > sizeof(bytes) || file_read_at(copier->fd, bytes, size, (off_t)field->content))
		return 0;
	entry = onnx__string_string_entry_proto__unpack(NULL, size, bytes);
	if (entry && entry->key && entry->value && !strcmp(entry->key, SCOPES_KEY))
		ret = put_field(copier, NODE_DOC_STRING, entry->value, strlen(entry->value));
	onnx__string_string_entry_proto__free_unpacked(entry, NULL);
	return ret;
}

static int copy_plain(struct copier *copier, const ProtobufCMessageDescriptor *kind,
		      const ProtobufCFieldDescriptor *known, const struct field *field)
{
	struct extent extent = { .offset = field->content, .size = field->end - field->content };
	bool is_text =
		known->type == PROTOBUF_C_TYPE_STRING || known->type == PROTOBUF_C_TYPE_BYTES;
	int ret;

	if (kind == &onnx__tensor_proto__descriptor &&
	    (field->number == TENSOR_RAW_DATA || field->number == TENSOR_FLOAT_DATA))
		return put_field(copier, TENSOR_RAW_DATA, &extent, sizeof(extent));
	if (!strcmp(known->name, "doc_string"))
		return 0;
	/* Each byte of a packed list may unpack to an eight-byte number. */
	ret = add_cost(copier, is_text ? 0 : 7 * extent.size);
	if (ret)
		return ret;
	return copy_bytes(copier, field->start, field->end);
}

/* NOLINTNEXTLINE(misc-no-recursion): DEPTH_LIMIT bounds it. */
static int copy_message(struct copier *copier, const ProtobufCMessageDescriptor *kind, size_t end,
			int depth)
{
	int ret = add_cost(copier, kind->sizeof_message);
	uint64_t seen = 0;

	if (depth > DEPTH_LIMIT)
		return error_set(copier->err, -EFBIG, "its nesting is over the limit of %d levels",
				 DEPTH_LIMIT);
	while (!ret && copier->at < end) {
		const ProtobufCFieldDescriptor *known;
		struct field field;

		ret = read_field(copier, end, &field);
		if (!ret)
			ret = add_cost(copier, FIELD_COST);
		if (ret)
			break;
		known = protobuf_c_message_descriptor_get_field(kind, field.number);
		if (kind == &onnx__node_proto__descriptor && field.number == NODE_METADATA) {
			ret = copy_scopes(copier, &field);
		} else if (known && known->type == PROTOBUF_C_TYPE_MESSAGE) {
			uint64_t bit = (uint64_t)1 << (known - kind->fields) % 64;
			size_t content;

			/* protobuf-c would merge a message that comes twice, in quadratic time. */
			if (field.wire_type != DELIMITED || seen & bit)
				return damaged(copier);
			seen |= known->label == PROTOBUF_C_LABEL_REPEATED ? 0 : bit;
			ret = put_field(copier, field.number, "", 0);
			content = copier->copy.size;
			if (!ret)
				ret = copy_message(copier, known->descriptor, field.end, depth + 1);
			if (ret)
				return ret;
			put_padded_varint(copier->copy.data + content - LENGTH_BYTES,
					  copier->copy.size - content);
		} else if (known) {
			ret = copy_plain(copier, kind, known, &field);
		}
		copier->at = field.end;
	}
	return ret;
}

int onnx_read_protobuf(Onnx__ModelProto **model, int fd, size_t size, struct error *err)
{
	struct copier copier = { .fd = fd, .file_size = size, .err = err };
	int ret = copy_message(&copier, &onnx__model_proto__descriptor, size, 0);

	*model = NULL;
	if (!ret && copier.copy.size)
		*model = onnx__model_proto__unpack(NULL, copier.copy.size, copier.copy.data);
	bytes_release(&copier.copy);
	if (!ret && (!*model || !(*model)->graph))
		ret = error_set(err, -EINVAL, "it is damaged or not an ONNX file: it has no graph");
	return ret;
}
