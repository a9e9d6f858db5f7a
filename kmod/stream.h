/* SPDX-License-Identifier: GPL-2.0 */
/* The io_uring command that reads a batch of files into a registered buffer. */
#ifndef _NDPIPE_STREAM_H
#define _NDPIPE_STREAM_H

struct io_uring_cmd;

int ndp_stream_command(struct io_uring_cmd *command, unsigned int issue_flags);

#endif /* _NDPIPE_STREAM_H */
