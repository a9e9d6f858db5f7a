// SPDX-License-Identifier: MIT
/* The files in page/, which are built into the program, and signing in and out. */
#include <stdlib.h>

#include "http/guard.h"
#include "http/routes.h"

#define HTML "text/html; charset=utf-8"
#define COOKIE "%s=%s; Max-Age=%ld; Path=/; HttpOnly; SameSite=Strict%s"
#define TOKEN_FIELD "token="

/* A string with the contents of some files, one after the other. */
#define INCLUDE(file) ".incbin \"agent/http/page/" file "\"\n"
#define EMBED(name, includes)                                                          \
	__asm__(".pushsection .rodata\n" #name ":\n" includes ".byte 0\n.popsection"); \
	extern const char(name)[] __attribute__((visibility("hidden")))

EMBED(review_html, INCLUDE("review.html"));
EMBED(review_css, INCLUDE("review.css"));
EMBED(review_js,
      INCLUDE("common.js") INCLUDE("grid.js") INCLUDE("teach.js") INCLUDE("labels.js")
	      INCLUDE("model.js") INCLUDE("main.js"));
EMBED(sign_in_html, INCLUDE("sign-in.html"));
EMBED(openapi_yaml, INCLUDE("openapi.yaml"));

static int reply_text(struct request *request, const char *type, const char *text,
		      struct error *err)
{
	return reply_bytes(request, type, text, strlen(text), err);
}

int route_page(struct request *request, struct error *err)
{
	return reply_text(request, HTML, review_html, err);
}

int route_script(struct request *request, struct error *err)
{
	return reply_text(request, "text/javascript; charset=utf-8", review_js, err);
}

int route_style(struct request *request, struct error *err)
{
	return reply_text(request, "text/css; charset=utf-8", review_css, err);
}

int route_openapi(struct request *request, struct error *err)
{
	return reply_text(request, "application/yaml", openapi_yaml, err);
}

int route_sign_in_form(struct request *request, struct error *err)
{
	return reply_text(request, HTML, sign_in_html, err);
}

/* The form's complaint is there all along, but hidden. */
static int refuse_token(struct request *request, struct error *err)
{
	static const char mark[] = " hidden>";
	struct bytes *page = &request->reply.body;
	char *at;
	int ret;

	request->reply.status = MHD_HTTP_UNAUTHORIZED;
	ret = route_sign_in_form(request, err);
	at = ret ? NULL : memmem(page->data, page->size, mark, strlen(mark));
	if (at)
		memset(at, ' ', strlen(mark) - 1);
	return ret;
}

static void set_cookie(struct request *request, const char *value, long seconds)
{
	reply_header(request, "Set-Cookie", COOKIE, request->front->cookie_name, value, seconds,
		     request->over_tls ? "; Secure" : "");
	request->reply.status = MHD_HTTP_SEE_OTHER;
}

int route_sign_in(struct request *request, struct error *err)
{
	const struct digest *token = &request->front->door->token;
	char session[SESSION_SIZE], *form;
	struct slice body;
	bool right;
	int ret = body_read(&request->body, &body, err);

	if (ret)
		return ret;
	form = strndup((const char *)body.data, body.size);
	if (!form)
		return error_memory(err);
	for (char *plus = form; (plus = strchr(plus, '+'));)
		*plus = ' ';
	MHD_http_unescape(form);
	right = !strncmp(form, TOKEN_FIELD, strlen(TOKEN_FIELD)) &&
		guard_accepts_token(token, form + strlen(TOKEN_FIELD));
	free(form);
	if (!right)
		return refuse_token(request, err);

	guard_make_session(session, token, time(NULL) + SESSION_SECONDS);
	set_cookie(request, session, SESSION_SECONDS);
	return 0;
}

int route_sign_out(struct request *request, struct error *err)
{
	set_cookie(request, "", 0);
	return 0;
}
