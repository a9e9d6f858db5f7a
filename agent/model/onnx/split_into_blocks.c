// SPDX-License-Identifier: MIT
/* Dividing a traced graph into blocks, wherever one value is all that later nodes need. */
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/text.h"
#include "model/onnx/tracer.h"

#define BLOCK_LIMIT 1000 /* past it, the last block takes all that is left */
#define SCOPE_SIZE 256

struct mark {
	bool needed;
	int index; /* after the unneeded nodes are dropped */
	int oldest; /* the first node that this or any later one reads */
};

static void drop_unread(struct graph *graph, int last, const Onnx__NodeProto **origins,
			struct mark *marks)
{
	marks[last].needed = true;
	for (int i = last; i > 0; i--)
		for (int k = 0; marks[i].needed && k < operator_input_count(graph->nodes[i].op);
		     k++)
			marks[graph->nodes[i].inputs[k]].needed = true;
	graph->node_count = 1;
	for (int i = 1; i <= last; i++) {
		struct node node = graph->nodes[i];

		if (!marks[i].needed)
			continue;
		for (int k = 0; k < operator_input_count(node.op); k++)
			node.inputs[k] = marks[node.inputs[k]].index;
		marks[i].index = graph->node_count++;
		graph->nodes[marks[i].index] = node;
		origins[marks[i].index] = origins[i];
	}
	for (int i = graph->node_count - 1, oldest = i; i > 0; i--) {
		for (int k = 0; k < operator_input_count(graph->nodes[i].op); k++)
			oldest = MIN(oldest, graph->nodes[i].inputs[k]);
		marks[i].oldest = oldest;
	}
}

/* The newer exporter lists "['', 'layer1', 'layer1.0', 'relu_2']": the modules, then the call. */
static void scope_from_list(char scope[SCOPE_SIZE], const char *list)
{
	const char *end = strrchr(list, ','), *start;

	start = end && end > list ? memrchr(list, '\'', --end - list) : NULL;
	if (start)
		snprintf(scope, SCOPE_SIZE, "%.*s", (int)(end - start - 1), start + 1);
}

/* The older one calls a node "/layer1/layer1.0/relu/Relu", repeating each list before an index. */
static void scope_from_name(char scope[SCOPE_SIZE], const char *name)
{
	size_t length = 0, previous = 0;

	for (const char *end; (end = strchr(name, '/')); name = end + 1) {
		size_t size = end - name;

		if (size > length - previous && name[length - previous] == '.' &&
		    !strncmp(name, scope + previous, length - previous))
			length = previous;
		else if (length)
			scope[length++] = '.';
		previous = length;
		size = MIN(size, SCOPE_SIZE - 2 - length);
		memcpy(scope + length, name, size);
		length += size;
		scope[length] = '\0';
		if (length >= SCOPE_SIZE - 3)
			break;
	}
}

/* PyTorch's name for the module that @node belongs to, or "". */
static char *scope_of(char scope[SCOPE_SIZE], const Onnx__NodeProto *node)
{
	*scope = '\0';
	if (node && node->doc_string)
		scope_from_list(scope, node->doc_string);
	else if (node && node->name && *node->name == '/')
		scope_from_name(scope, node->name + 1);
	for (char *at = scope; *at; at++)
		if (!isascii(*at) || (!isalnum(*at) && *at != '.'))
			*at = '_';
	return scope;
}

/* Norms, activations and the like stay in the block of the layer before them. */
static bool can_start_block(const struct node *node)
{
	return node->op != OP_BATCH_NORM && node->op != OP_SCALE && node->op != OP_RELU &&
		node->op != OP_GELU && node->op != OP_CURVE && node->op != OP_SHUFFLE &&
		node->op != OP_EMBED && node->op != OP_FIRST_TOKEN;
}

/* The length of the scope that all of the first @end nodes share, such as "model.vit". */
static size_t wrapper_length(const struct graph *graph, const Onnx__NodeProto **origins, int end)
{
	char common[SCOPE_SIZE] = "", scope[SCOPE_SIZE];
	size_t length = 0;
	bool first = true;

	for (int i = 1; i < end; i++) {
		size_t same = 0;

		if (!can_start_block(&graph->nodes[i]) || !*scope_of(scope, origins[i]))
			continue;
		if (first)
			text_copy(common, scope);
		for (size_t at = 0; first || at <= length; at++) {
			if (strchr(".", scope[at]) && strchr(".", common[at]))
				same = at;
			if (!scope[at] || scope[at] != common[at])
				break;
		}
		length = same;
		first = false;
	}
	return length;
}

/* A block is the outermost module with an index ("layer1.0"), or else the outermost module. */
static char *block_of(char *scope, size_t wrapper)
{
	char *name = scope + MIN(strlen(scope), wrapper + !!wrapper);

	for (char *end = strchr(name, '.'); end;) {
		char *part = end + 1, *digits;

		end = strchr(part, '.');
		digits = strstr(part, "layer_");
		digits = digits && (!end || digits < end) ? digits + strlen("layer_") : part;
		if (isdigit(*digits)) {
			*strchrnul(part, '.') = '\0';
			return name;
		}
	}
	*strchrnul(name, '.') = '\0';
	return name;
}

static int add_block(struct graph *graph, const char *wanted, int first, struct error *err)
{
	char name[sizeof(graph->blocks->name)];
	struct block *block;

	/* The end of a long name is what tells it from its neighbours. */
	text_copy(name, wanted + strlen(wanted) - MIN(strlen(wanted), sizeof(name) - 1));
	for (int number = graph->block_count; graph_find_block(graph, name) >= 0; number++)
		snprintf(name, sizeof(name), "%.19s_%d", wanted, number);
	block = array_append(graph->blocks, graph->block_count);
	if (!block)
		return error_memory(err);
	text_copy(block->name, name);
	block->first = first;
	block->end = graph->node_count;
	if (graph->block_count > 1)
		block[-1].end = first;
	return 0;
}

static int divide_backbone(struct graph *graph, int end, const Onnx__NodeProto **origins,
			   const struct mark *marks, struct error *err)
{
	char scope[SCOPE_SIZE], current[SCOPE_SIZE] = "", numbered[32];
	size_t wrapper = wrapper_length(graph, origins, end);
	bool scoped = false;
	int ret = 0;

	for (int i = 1; i < end; i++)
		scoped |= *block_of(scope_of(scope, origins[i]), wrapper) != '\0';
	for (int i = 1; !ret && i < end && graph->block_count < BLOCK_LIMIT; i++) {
		const char *name = block_of(scope_of(scope, origins[i]), wrapper);

		if (i > 1 && (marks[i].oldest < i - 1 || !can_start_block(&graph->nodes[i])))
			continue;
		snprintf(numbered, sizeof(numbered), "blocks.%d", graph->block_count);
		if (!scoped)
			name = numbered;
		else if (!*name)
			name = i > 1 ? current : "input";
		else if (!strcmp(name, "head") || !strncmp(name, "head.", strlen("head.")))
			name = "pre_head";
		if (!strcmp(name, current))
			continue;
		text_copy(current, name);
		ret = add_block(graph, current, i, err);
	}
	return ret;
}

int blocks_divide(struct graph *graph, int last, const Onnx__NodeProto **origins, struct error *err)
{
	struct mark *marks = calloc(last + 1, sizeof(*marks));
	bool has_head = graph->nodes[last].op == OP_LINEAR;
	int ret;

	if (!marks)
		return error_memory(err);
	drop_unread(graph, last, origins, marks);
	ret = divide_backbone(graph, graph->node_count - has_head, origins, marks, err);
	if (!ret && has_head)
		ret = add_block(graph, "head", graph->node_count - 1, err);
	free(marks);
	return ret;
}
