#include "remote/address.h"

#include "base/file.h"
#include "base/json.h"
#include "base/lists.h"
#include "base/text.h"
#include "remote/web.h"

#include <pthread.h>

enum { MAX_LENGTH = 1 << 14, MARK_DIGITS = 8 };

/* From a bare address to its `user`, `password` and `query`. */
static json_t *secrets;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

const char *tl_address_path(const char *address)
{
    const char *host = strstr(address, "://") + strlen("://");
    return host + strcspn(host, "/");
}

size_t tl_address_fixed_length(const char *address)
{
    const char *wildcard = strpbrk(tl_address_path(address), "*?[");
    if (!wildcard)
        return strlen(address);
    return (size_t)((const char *)memrchr(address, '/', (size_t)(wildcard - address)) - address);
}

/* Whether a parameter leaves the object the same, as those of S3, Google, Azure, Swift and CloudFront do that
 * sign an address. */
static bool only_grants(tl_ctx *ctx, const char *parameter)
{
    char *name = tl_lower(ctx, parameter);
    if (tl_among(name, "download=1 download=true dl=1 raw=1 raw=true x-id=getobject"))
        return true;
    name[strcspn(name, "=")] = '\0';
    return tl_after(name, "x-amz-") || tl_after(name, "x-goog-") || tl_after(name, "temp_url_") ||
           tl_after(name, "response-") ||
           tl_among(name,
                    "awsaccesskeyid googleaccessid signature expires policy key-pair-id token access_token "
                    "api_key apikey sig sv ss srt sp se st spr sr si sip sdd skoid sktid skt ske sks skv");
}

/* "" if the query, which may be NULL, only grants access. */
static const char *mark_of(tl_ctx *ctx, const char *query)
{
    const char *choosing = "";
    tl_words parameters = tl_split(ctx, query, "&");
    for (size_t p = 0; p < parameters.count; p++)
        if (!only_grants(ctx, parameters.items[p]))
            choosing = tl_format(ctx, "%s&%s", choosing, parameters.items[p]);
    if (!*choosing)
        return "";
    return tl_format(ctx, "+%.*s", MARK_DIGITS, tl_sha256(ctx, (tl_bytes){choosing, strlen(choosing)}));
}

/* As a browser does, this escapes only what no address may have. */
static const char *escaped(tl_ctx *ctx, const char *text)
{
    return tl_web_escape_but(ctx, text, "!#$%&'()*+,/:;=?@[]");
}

static char *without_final_slashes(char *address)
{
    const char *path = tl_address_path(address);
    for (char *end = address + strlen(address); end > path && end[-1] == '/'; end--)
        end[-1] = '\0';
    return address;
}

static void remember(tl_ctx *ctx, const char *bare, CURLU *url)
{
    json_t *parts = json_object();
    json_object_set_new(parts, "user",
                        json_string_nocheck(tl_web_part(ctx, url, CURLUPART_USER, CURLU_URLDECODE)));
    json_object_set_new(parts, "password",
                        json_string_nocheck(tl_web_part(ctx, url, CURLUPART_PASSWORD, CURLU_URLDECODE)));
    json_object_set_new(parts, "query", json_string_nocheck(tl_web_part(ctx, url, CURLUPART_QUERY, 0)));
    if (json_object_size(parts) == 0) {
        json_decref(parts);
        return;
    }

    pthread_mutex_lock(&mutex);
    if (!secrets)
        secrets = json_object();
    json_object_setn_new_nocheck(secrets, bare, tl_address_fixed_length(bare), parts);
    pthread_mutex_unlock(&mutex);
}

/* `rest` follows the scheme and its "://". The messages do not repeat it, since it may hold a password. */
static const char *admit_web(tl_ctx *ctx, const char *scheme, const char *rest)
{
    size_t authority = strcspn(rest, "/?#");
    const char *at = memrchr(rest, '@', authority), *host = at ? at + 1 : rest;

    /* An @ further on may end a password that has one of those three characters. */
    bool is_ambiguous = strchr(rest + authority, '@') && memchr(rest, ':', authority);
    CURLU *url =
        is_ambiguous ? NULL : tl_web_parse(ctx, escaped(ctx, tl_format(ctx, "%s://%s", scheme, rest)));
    if (!url || authority == 0) {
        tl_fail_usage(ctx,
                      "an address that starts with %s: is malformed; name a server, and in a password or a "
                      "path write / as %%2F, ? as %%3F, # as %%23 and @ as %%40",
                      scheme);
        return "";
    }

    const char *mark = mark_of(ctx, tl_web_part(ctx, url, CURLUPART_QUERY, 0));
    char *bare = tl_format(ctx, "%s%s://%.*s", scheme, mark, (int)strcspn(host, "?#"), host);
    remember(ctx, without_final_slashes(bare), url);
    return bare;
}

static const char *admit_s3(tl_ctx *ctx, const char *rest)
{
    size_t length = strcspn(rest, "/");
    const char *bucket = tl_format(ctx, "%.*s", (int)length, rest), *query = strchr(rest, '?');
    bool has_login = strchr(bucket, '@') || (strchr(bucket, ':') && strchr(rest, '@'));
    if (length > 0 && !has_login && !strchr(bucket, '?') &&
        !(query && strchr(query, '=') && !strchr(query, '*')))
        return without_final_slashes(tl_format(ctx, "s3://%s", rest));

    tl_fail_usage(
        ctx, "an address in S3 has only a bucket and a key; give a login as AWS_ACCESS_KEY_ID and "
             "AWS_SECRET_ACCESS_KEY, a server as AWS_ENDPOINT_URL, and a signed address in its https form");
    return "";
}

/* An address of another kind is never asked for, but messages name it. One that mark_of has marked is bare
 * already, and may have an @ in its path. */
static const char *admit_other(tl_ctx *ctx, const char *scheme, const char *rest)
{
    bool is_marked = tl_after(scheme, "http+") || tl_after(scheme, "https+");
    const char *at = memrchr(rest, '@', is_marked ? strcspn(rest, "/") : strlen(rest));
    const char *host = at ? at + 1 : rest;
    return tl_format(ctx, "%s://%.*s", scheme, (int)strcspn(host, "?#"), host);
}

const char *tl_address_admit(tl_ctx *ctx, const char *text)
{
    if (!tl_path_is_address(text))
        return text;
    if (strlen(text) > MAX_LENGTH) {
        tl_fail_usage(ctx, "an address has over %d characters; check it", MAX_LENGTH);
        return "";
    }

    const char *scheme = tl_lower(ctx, tl_format(ctx, "%.*s", (int)strcspn(text, ":"), text));
    const char *rest = tl_trim(ctx, strstr(text, "://") + strlen("://"));
    if (tl_among(scheme, "http https"))
        return admit_web(ctx, scheme, rest);
    return tl_equal(scheme, "s3") ? admit_s3(ctx, rest) : admit_other(ctx, scheme, rest);
}

/* Returns a copy, or NULL. */
static const json_t *secrets_above(tl_ctx *ctx, const char *address)
{
    const json_t *found = NULL;
    pthread_mutex_lock(&mutex);
    for (const char *end = address + strlen(address); !found && end >= tl_address_path(address); end--)
        if (*end == '\0' || *end == '/')
            found = json_object_getn(secrets, address, (size_t)(end - address));
    found = tl_json_own(ctx, json_deep_copy(found));
    pthread_mutex_unlock(&mutex);
    return found;
}

/* A stored run has only bare addresses, and this variable gives their secrets back. */
static const json_t *secrets_of(tl_ctx *ctx, const char *address)
{
    const json_t *found = secrets_above(ctx, address);
    if (found)
        return found;
    tl_words given = tl_split(ctx, tl_environment("TL_ADDRESSES"), " \t\r\n");
    for (size_t i = 0; i < given.count; i++)
        tl_address_admit(ctx, given.items[i]);
    return secrets_above(ctx, address);
}

tl_location tl_address_locate(tl_ctx *ctx, const char *address)
{
    const char *rest = strstr(address, "://") + strlen("://"), *path = tl_address_path(address);
    if (tl_after(address, "s3://"))
        return (tl_location){.bucket = tl_format(ctx, "%.*s", (int)(path - rest), rest),
                             .key = path + (*path == '/')};

    const char *scheme = tl_format(ctx, "%.*s", (int)strcspn(address, "+:"), address);
    tl_check(ctx, tl_among(scheme, "http https"),
             "%s is of a kind that tlkit does not read; give an address that starts with https or s3%s",
             address,
             tl_among(scheme, "gs gcs")
                 ? ". A public bucket of Google's is at https://storage.googleapis.com/BUCKET"
                 : "");

    const json_t *own = secrets_of(ctx, address);
    const char *query = tl_json_string(own, "query", NULL);
    tl_check(ctx, query || address[strlen(scheme)] != '+',
             "%s had a query, which is not stored; give the whole address again, or list it in TL_ADDRESSES",
             address);
    return (tl_location){.url = tl_format(ctx, "%s://%s%s%s", scheme, escaped(ctx, rest), query ? "?" : "",
                                          query ? query : ""),
                         .user = tl_json_string(own, "user", NULL),
                         .password = tl_json_string(own, "password", ""),
                         .has_query = query != NULL};
}
