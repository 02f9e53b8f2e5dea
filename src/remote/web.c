#include "remote/web.h"

#include "base/text.h"

#include <math.h>
#include <stdlib.h>

const char *tl_web_part(tl_ctx *ctx, CURLU *url, CURLUPart part, unsigned flags)
{
    char *text = NULL;
    curl_url_get(url, part, &text, flags);
    return tl_own(ctx, text, curl_free);
}

static void free_url(void *url)
{
    curl_url_cleanup(url);
}

CURLU *tl_web_parse(tl_ctx *ctx, const char *text)
{
    CURLU *url = tl_own(ctx, curl_url(), free_url);
    if (curl_url_set(url, CURLUPART_URL, text, 0) != CURLUE_OK)
        return NULL;
    const char *scheme = tl_web_part(ctx, url, CURLUPART_SCHEME, 0);
    return scheme && tl_among(scheme, "http https") ? url : NULL;
}

const char *tl_web_escape_but(tl_ctx *ctx, const char *text, const char *kept)
{
    char *escaped = TL_NEW(ctx, char, 3 * strlen(text) + 1), *to = escaped;
    for (const char *c = text; *c; c++) {
        bool is_letter = (*c >= 'a' && *c <= 'z') || (*c >= 'A' && *c <= 'Z');
        if (is_letter || strchr("0123456789-._~", *c) || strchr(kept, *c))
            *to++ = *c;
        else
            to += snprintf(to, 4, "%%%02X", (unsigned char)*c);
    }
    return escaped;
}

const char *tl_web_escape(tl_ctx *ctx, const char *text)
{
    return tl_web_escape_but(ctx, text, "");
}

void tl_web_prepare(CURL *curl, const char *url, long seconds)
{
    curl_easy_reset(curl);
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "tlkit/" TL_VERSION);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);

    curl_easy_setopt(curl, CURLOPT_QUICK_EXIT, 1L); /* do not wait for a name server that hangs */
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, TL_MIN(seconds, 10));
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, seconds);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
}

long tl_web_setting(const char *variable, long otherwise)
{
    const char *text = tl_environment(variable);
    return text ? lround(fmin(fmax(strtod(text, NULL), 1), 86400)) : otherwise;
}

static void free_headers(void *headers)
{
    curl_slist_free_all(headers);
}

struct curl_slist *tl_web_add_header(tl_ctx *ctx, struct curl_slist *headers, const char *line)
{
    struct curl_slist *longer = curl_slist_append(headers, line);
    return headers ? headers : tl_own(ctx, longer, free_headers);
}

bool tl_web_is_transient(CURLcode code, long status)
{
    if (code == CURLE_OK)
        return status == 408 || status == 429 || (status >= 500 && status != 501);
    return code != CURLE_PEER_FAILED_VERIFICATION && code != CURLE_SSL_CERTPROBLEM &&
           code != CURLE_SSL_CACERT_BADFILE && code != CURLE_WRITE_ERROR && code != CURLE_FILESIZE_EXCEEDED &&
           code != CURLE_URL_MALFORMAT && code != CURLE_BAD_FUNCTION_ARGUMENT;
}
