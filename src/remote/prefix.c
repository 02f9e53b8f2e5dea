#include "remote/prefix.h"

#include "base/json.h"
#include "base/text.h"
#include "remote/address.h"
#include "remote/request.h"
#include "remote/web.h"

#include <pthread.h>
#include <stdlib.h>

enum { MAX_PAGE_BYTES = 64 << 20, MAX_ENTRIES = 1 << 22, MAX_PAGES = 1 << 14 };
/* A page of a listing is fetched for every so many objects that are asked for, until so many are known. */
enum { ASKED_PER_PAGE = 8, MAX_FOREKNOWN = 1 << 20 };

typedef struct {
    char *text;
    size_t size, capacity;
} page;

static bool start_page(void *payload, const tl_answer *answer)
{
    ((page *)payload)->size = 0;
    return answer->length <= MAX_PAGE_BYTES;
}

static bool write_page(void *payload, const char *bytes, size_t size)
{
    page *p = payload;
    p->text = tl_grow(p->text, &p->capacity, p->size + size + 1, 1);
    memcpy(p->text + p->size, bytes, size);
    p->size += size;
    p->text[p->size] = '\0';
    return p->size <= MAX_PAGE_BYTES;
}

/* Makes one attempt, and sets the text. */
static tl_answer get_page(tl_ctx *ctx, const char *address, const char *query, const char **text)
{
    page p = {0};
    tl_answer answer = tl_request_send(
        ctx,
        (tl_get){
            .address = address, .listing = query, .start = start_page, .write = write_page, .payload = &p});
    *text = p.text ? tl_own(ctx, p.text, free) : "";
    if (answer.length > MAX_PAGE_BYTES || p.size > MAX_PAGE_BYTES)
        return (tl_answer){.problem = "its listing has over 64 MiB; name the files"};
    return answer;
}

static void note_cut_short(tl_answer *answer)
{
    answer->problem = "its listing is cut short, or is none; check the server";
    answer->transient = true;
}

/* Appends one page of the listing, and learns the versions in it. `options` start the query. Returns the
 * token of the next page, or "". */
static const char *list_page(tl_ctx *ctx, const char *folder, const char *options, const char *token,
                             tl_listing *listing)
{
    const char *key = tl_address_path(folder), *prefix = *key ? tl_format(ctx, "%s/", key + 1) : "";
    const char *query = tl_format(ctx, "%slist-type=2&prefix=%s", options, tl_web_escape(ctx, prefix));
    if (*token)
        query = tl_format(ctx, "continuation-token=%s&%s", tl_web_escape(ctx, token), query);

    size_t before = listing->count;
    const char *next = NULL, *text;
    tl_answer answer = {0};
    for (int failures = 0; !next && tl_ok(ctx);) {
        answer = get_page(ctx, folder, query, &text);
        next = answer.problem ? NULL : tl_markup_read_bucket(ctx, text, prefix, listing);
        if (!next && !answer.problem)
            note_cut_short(&answer);
        if (!next)
            tl_request_retry(ctx, folder, &answer, &failures);
    }

    listing->is_forbidden = answer.version.presence == TL_FORBIDDEN;
    for (size_t i = before; i < listing->count; i++) {
        tl_scope scope = tl_scope_open(ctx);
        tl_listed *entry = &listing->items[i];
        entry->version.seen = answer.version.seen;
        if (entry->version.presence == TL_PRESENT && !entry->is_folder)
            tl_version_learn(tl_format(ctx, "%s/%s", folder, entry->name), entry->version);
        tl_scope_close(ctx, scope);
    }
    return next ? next : "";
}

static void list_bucket(tl_ctx *ctx, const char *folder, tl_listing *listing)
{
    const char *token = "";
    int pages = 0;
    do {
        const char *next = list_page(ctx, folder, "delimiter=%2F&", token, listing);
        pages++;
        tl_check(ctx,
                 listing->count <= MAX_ENTRIES && pages <= MAX_PAGES && !(*next && tl_equal(next, token)),
                 "the listing of %s has over %d entries, or does not end; give a narrower prefix", folder,
                 MAX_ENTRIES);
        token = next;
    } while (*token && tl_ok(ctx));
}

static void list_index(tl_ctx *ctx, const char *folder, tl_listing *listing)
{
    const char *address = tl_format(ctx, "%s/", folder), *text;
    for (int failures = 0; tl_ok(ctx);) {
        tl_answer answer = get_page(ctx, address, NULL, &text);
        if (!answer.problem && !answer.is_framed && answer.version.is_page && !strcasestr(text, "</html>"))
            note_cut_short(&answer);
        if (!answer.problem && answer.version.is_page)
            tl_markup_read_index(ctx, text, tl_address_path(address), listing);
        if (!answer.problem || answer.version.presence == TL_ABSENT)
            return;
        tl_request_retry(ctx, folder, &answer, &failures);
    }
}

static int by_name(const void *one, const void *other)
{
    const tl_listed *a = one, *b = other;
    int order = strcmp(a->name, b->name);
    return order ? order : TL_COMPARE(a->is_folder, b->is_folder);
}

tl_listing tl_prefix_list(tl_ctx *ctx, const char *address)
{
    tl_listing listing = {0};
    if (tl_after(address, "s3:"))
        list_bucket(ctx, address, &listing);
    else
        list_index(ctx, address, &listing);
    if (!tl_ok(ctx) || listing.count == 0)
        return (tl_listing){.is_forbidden = listing.is_forbidden};

    /* An index may link to a file twice. */
    qsort(listing.items, listing.count, sizeof *listing.items, by_name);
    size_t kept = 1;
    for (size_t i = 1; i < listing.count; i++)
        if (by_name(&listing.items[i], &listing.items[kept - 1]) != 0)
            listing.items[kept++] = listing.items[i];
    listing.count = kept;
    return listing;
}

/* From each folder to how many objects were `asked` for, and the `token` of its next page, which is absent
 * while a page is on its way and after the last. */
static json_t *expected;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

/* Returns the token of a page that is due, or NULL. */
static const char *count_asking(tl_ctx *ctx, const char *folder)
{
    pthread_mutex_lock(&mutex);
    if (!expected)
        expected = json_object();
    if (!json_object_get(expected, folder))
        json_object_set_new_nocheck(expected, folder, json_pack("{ss}", "token", ""));

    json_t *state = json_object_get(expected, folder), *token = NULL;
    int asked = (tl_json_int(state, "asked", 0) + 1) % ASKED_PER_PAGE;
    json_object_set_new(state, "asked", json_integer(asked));
    if (asked == 0) {
        token = tl_json_own(ctx, json_copy(json_object_get(state, "token")));
        json_object_del(state, "token");
    }
    pthread_mutex_unlock(&mutex);
    return json_string_value(token);
}

void tl_prefix_expect(tl_ctx *ctx, const char *folder, const char *address)
{
    if (!tl_ok(ctx) || !tl_after(folder, "s3:") || tl_version_known(address).presence != TL_UNASKED ||
        tl_version_count() > MAX_FOREKNOWN)
        return;

    /* A bucket that may not be listed is still read, object by object. */
    tl_ctx quiet = {0};
    const char *token = count_asking(&quiet, folder);
    const char *next = token ? list_page(&quiet, folder, "", token, &(tl_listing){0}) : "";
    if (*next) {
        pthread_mutex_lock(&mutex);
        json_object_set_new(json_object_get(expected, folder), "token", json_string_nocheck(next));
        pthread_mutex_unlock(&mutex);
    }
    tl_ctx_close(&quiet);
}
