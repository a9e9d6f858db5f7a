// SPDX-License-Identifier: MIT
#include "exchange/npy.h"

/* Of fixed size, so that it can be written again once the number of rows is known. */
#define HEADER_SIZE 128
#define PREAMBLE_SIZE 10

static int write_header(struct npy_writer *writer, struct error *err)
{
	static const char preamble[PREAMBLE_SIZE] = {
		'\x93', 'N', 'U', 'M', 'P', 'Y', 1, 0, HEADER_SIZE - PREAMBLE_SIZE, 0
	};
	char description[HEADER_SIZE];

	snprintf(description, sizeof(description),
		 "{'descr': '<f4', 'fortran_order': False, 'shape': (%zu, %zu), }", writer->rows,
		 writer->columns);
	if (fseek(writer->draft.stream, 0, SEEK_SET))
		return error_errno(err, "cannot write %s", writer->draft.path);
	fwrite(preamble, 1, sizeof(preamble), writer->draft.stream);
	fprintf(writer->draft.stream, "%-*s\n", HEADER_SIZE - PREAMBLE_SIZE - 1, description);
	return 0;
}

int npy_open(struct npy_writer *writer, const char *path, size_t columns, struct error *err)
{
	int ret;

	writer->rows = 0;
	writer->columns = columns;
	ret = draft_open(&writer->draft, path, err);
	if (!ret)
		ret = write_header(writer, err);
	if (ret)
		npy_abandon(writer);
	return ret;
}

int npy_append(struct npy_writer *writer, const float *row, struct error *err)
{
	writer->rows++;
	if (fwrite(row, sizeof(*row), writer->columns, writer->draft.stream) != writer->columns)
		return error_errno(err, "cannot write %s", writer->draft.path);
	return 0;
}

int npy_commit(struct npy_writer *writer, struct error *err)
{
	int ret = write_header(writer, err);

	if (!ret)
		ret = draft_commit(&writer->draft, err);
	npy_abandon(writer);
	return ret;
}

void npy_abandon(struct npy_writer *writer)
{
	draft_abandon(&writer->draft);
}
