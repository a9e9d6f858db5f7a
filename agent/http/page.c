// SPDX-License-Identifier: MIT
/* The files in page/, which are built into the program, and signing in and out. */
#include <string.h>

#include "base/embed.h"
#include "http/routes.h"
#include "http/auth/sessions.h"

#define HTML "text/html; charset=utf-8"
#define TOKEN_FIELD "token="

/*
 * With no Path, a browser keeps it to the folder of the address that set it, which a proxy chose.
 */
#define COOKIE "%s=%s; Max-Age=%ld; HttpOnly; SameSite=Strict%s"

#define INCLUDE(file) EMBEDDED_FILE("agent/http/page/" file)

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

/* The form's complaints are there all along, but hidden. @mark is the start of the one to show. */
static int refuse_token(struct request *request, unsigned int status, const char *mark,
			struct error *err)
{
	struct bytes *page = &request->reply.body;
	char *at;
	int ret;

	request->reply.status = status;
	ret = route_sign_in_form(request, err);
	at = ret ? NULL : memmem(page->data, page->size, mark, strlen(mark));
	if (at)
		memset(at, ' ', strlen("hidden"));
	return ret;
}

static void set_cookie(struct request *request, const char *value, long seconds)
{
	bool over_tls = request->server_state->http_listener->key ||
		!strncmp(request_header(request, "Origin") ?: "", "https:", strlen("https:"));

	reply_header(request, "Set-Cookie", COOKIE, request->server_state->cookie_name, value,
		     seconds, over_tls ? "; Secure" : "");
	request->reply.status = MHD_HTTP_SEE_OTHER;
}

/* A form without the field gives the hash of an empty token, which no token is. */
static int hash_form(struct digest *hash, struct request *request, struct error *err)
{
	struct slice body;
	bool has_field;
	char *form;
	int ret = body_read(&request->body, &body, err);

	if (ret)
		return ret;
	form = pool_adopt(&request->memory, strndup((const char *)body.data, body.size));
	if (!form)
		return error_memory(err);
	for (char *plus = form; (plus = strchr(plus, '+'));)
		*plus = ' ';
	MHD_http_unescape(form);
	has_field = !strncmp(form, TOKEN_FIELD, strlen(TOKEN_FIELD));
	return guard_hash_token(hash, has_field ? form + strlen(TOKEN_FIELD) : "", err);
}

int route_sign_in(struct request *request, struct error *err)
{
	const struct guard *guard = &request->server_state->guard;
	char cookie[SESSION_SIZE];
	struct digest token;
	int ret, scopes;

	ret = hash_form(&token, request, err);
	if (ret)
		return ret;
	scopes = guard_token_scopes(guard, &token, request->token, err);
	if (scopes < 0)
		return scopes;
	if (!scopes)
		return refuse_token(request, MHD_HTTP_UNAUTHORIZED, "hidden id=\"refusal\"", err);
	if (!scopes_allow(scopes, SCOPE_VIEW))
		return refuse_token(request, MHD_HTTP_FORBIDDEN, "hidden id=\"scope\"", err);

	/* The new cookie replaces any that the browser has, which it could then never sign out. */
	ret = session_end(request_cookie(request), guard->state, err);
	if (ret)
		return ret;
	ret = session_start(cookie, guard->state, &token, err);
	if (ret)
		return ret;
	set_cookie(request, cookie, SESSION_SECONDS);
	return 0;
}

int route_sign_out(struct request *request, struct error *err)
{
	int ret = session_end(request_cookie(request), request->server_state->guard.state, err);

	if (ret)
		return ret;
	set_cookie(request, "", 0);
	return 0;
}
