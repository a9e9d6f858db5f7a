// SPDX-License-Identifier: MIT
#include "rpc/net/endpoint.h"

#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

#define DIGITS "0123456789"
#define HOST_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz._-" DIGITS

static const char *const transport_names[] = { "auto", "tcp", "rdma" };

const char *transport_name(enum transport transport)
{
	return transport_names[transport];
}

bool transport_from_name(enum transport *transport, const char *name)
{
	for (*transport = 0; *transport < ARRAY_SIZE(transport_names); ++*transport)
		if (!strcasecmp(name, transport_names[*transport]))
			return true;
	*transport = TRANSPORT_AUTO;
	return false;
}

int endpoint_split(char host[NI_MAXHOST], const char *text, struct error *err)
{
	bool brackets = *text == '[';
	const char *start = text + brackets;
	size_t length = strspn(start, brackets ? HOST_CHARACTERS ":%" : HOST_CHARACTERS);
	const char *joint = brackets ? "]:" : ":", *digits = "";
	long port;

	if (!strncmp(start + length, joint, strlen(joint)))
		digits = start + length + strlen(joint);
	port = strtol(digits, NULL, 10);
	if (!length || length >= NI_MAXHOST || !*digits || digits[strspn(digits, DIGITS)] ||
	    port > UINT16_MAX)
		return error_set(err, -EINVAL, "'%s' is not HOST:PORT or [IPV6]:PORT", text);
	text_copy_sized(host, length + 1, start);
	return (int)port;
}

static int resolve(struct endpoint *endpoint, const char *text, int flags, struct error *err)
{
	struct addrinfo *found, hints = { .ai_socktype = SOCK_STREAM, .ai_flags = flags };
	char host[NI_MAXHOST];
	int ret, port = endpoint_split(host, text, err);

	if (port < 0)
		return port;
	ret = getaddrinfo(host, NULL, &hints, &found);
	if (ret)
		return error_set(err, -EHOSTUNREACH, "%s: %s", host, gai_strerror(ret));
	*endpoint = (struct endpoint){ 0 };
	memcpy(&endpoint->address, found->ai_addr, found->ai_addrlen);
	freeaddrinfo(found);
	endpoint_set_port(endpoint, port);
	return 0;
}

int endpoint_parse(struct endpoint *endpoint, const char *text, struct error *err)
{
	return resolve(endpoint, text, 0, err);
}

int endpoint_parse_numeric(struct endpoint *endpoint, const char *text, struct error *err)
{
	return resolve(endpoint, text, AI_NUMERICHOST, err);
}

static bool is_version_6(const struct endpoint *endpoint)
{
	return endpoint->address.ss_family == AF_INET6;
}

char *endpoint_format(const struct endpoint *endpoint, char text[ENDPOINT_TEXT_SIZE])
{
	char host[ENDPOINT_TEXT_SIZE - 16] = "?";

	getnameinfo((const struct sockaddr *)&endpoint->address, endpoint_size(endpoint), host,
		    sizeof(host), NULL, 0, NI_NUMERICHOST);
	snprintf(text, ENDPOINT_TEXT_SIZE, is_version_6(endpoint) ? "[%s]:%d" : "%s:%d", host,
		 endpoint_port(endpoint));
	return text;
}

socklen_t endpoint_size(const struct endpoint *endpoint)
{
	return is_version_6(endpoint) ? sizeof(struct sockaddr_in6) : sizeof(struct sockaddr_in);
}

/* Both families keep the port in the same place. */
int endpoint_port(const struct endpoint *endpoint)
{
	struct sockaddr_in address;

	memcpy(&address, &endpoint->address, sizeof(address));
	return ntohs(address.sin_port);
}

void endpoint_set_port(struct endpoint *endpoint, int port)
{
	in_port_t number = htons(port);

	memcpy((char *)&endpoint->address + offsetof(struct sockaddr_in, sin_port), &number,
	       sizeof(number));
}

bool endpoint_is_wildcard(const struct endpoint *endpoint)
{
	const char *text = endpoint_text(endpoint);

	return !strncmp(text, "0.0.0.0:", 8) || !strncmp(text, "[::]:", 5);
}
