/* web.h: what every user of libcurl here needs. */
#pragma once
#include "base/ctx.h"

#include <curl/curl.h>

/* Parses the text, and returns NULL unless it is the address of a web server. */
CURLU *tl_web_parse(tl_ctx *ctx, const char *text);
/* NULL if the address has no such part. */
const char *tl_web_part(tl_ctx *ctx, CURLU *url, CURLUPart part, unsigned flags);
/* Escapes a value of a query. */
const char *tl_web_escape(tl_ctx *ctx, const char *text);
/* Escapes all but letters, digits, "-._~" and the characters that are `kept`. */
const char *tl_web_escape_but(tl_ctx *ctx, const char *text, const char *kept);

/* Resets the handle for a request to that address. It ends if a connection takes over `seconds`, or over 10,
 * or if nothing comes for `seconds`. */
void tl_web_prepare(CURL *curl, const char *url, long seconds);
/* The whole number in an environment variable, brought within 1 to 86400. */
long tl_web_setting(const char *variable, long otherwise);
/* Adds a line to the list of headers, which starts as NULL. The scope owns the list. */
struct curl_slist *tl_web_add_header(tl_ctx *ctx, struct curl_slist *headers, const char *line);
/* Whether another attempt may succeed. */
bool tl_web_is_transient(CURLcode code, long status);
