#include "remote/object.h"

#include "base/file.h"
#include "base/random.h"
#include "base/text.h"
#include "remote/address.h"
#include "remote/cache.h"
#include "remote/request.h"

#include <inttypes.h>
#include <pthread.h>

/* Of a reply that states no length. */
static const int64_t max_unstated = (int64_t)64 << 30;
/* What is read ahead must not push out what is about to be read, so it is at most this part of the cache. */
enum { AHEAD_SHARE = 32, CHANGED_ATTEMPTS = 3 };

static const char changed[] = "it has changed since it was first read, or is cut short; start again";

/* Keys in the cache */

static char process_id[64];

static void draw_process_id(void)
{
    tl_ctx own = {0};
    snprintf(process_id, sizeof process_id, "%s", tl_random_id(&own));
    tl_ctx_close(&own);
}

static tl_object_range clipped(tl_object_range range, int64_t size)
{
    range.offset = TL_MIN(range.offset, (size_t)size);
    range.size = TL_MIN(range.size, (size_t)size - range.offset);
    return range;
}

/* A version that may not be told from the next is kept for this process only. A web server makes its ETag of
 * the time, and S3 of the content. */
static const char *key_of(tl_ctx *ctx, tl_object_range range, const tl_version *version)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, draw_process_id);
    bool lasts = tl_version_is_distinct(version) && (!version->is_fresh || tl_after(range.address, "s3:"));

    range = clipped(range, version->size);
    return tl_format(ctx, "%s %" PRIx64 " %" PRId64 " %" PRId64 " %zu %zu %s", lasts ? "-" : process_id,
                     version->tag, version->tag ? 0 : version->modified, version->size, range.offset,
                     range.size, range.address);
}

/* `entry` holds the object from `first` on. */
static tl_fetched within(tl_cached entry, size_t first, tl_object_range range, tl_version version)
{
    range = clipped(range, version.size);
    return (tl_fetched){.stream = entry.stream,
                        .path = entry.path,
                        .offset = range.offset - first,
                        .size = range.size,
                        .version = version};
}

static tl_fetched look_in_cache(tl_ctx *ctx, tl_object_range range, tl_version version)
{
    if (version.presence != TL_PRESENT)
        return (tl_fetched){.version = version};

    tl_object_range part = clipped(range, version.size);
    tl_cached entry = tl_cache_find(ctx, key_of(ctx, part, &version));
    if (entry.stream || part.size == (size_t)version.size)
        return within(entry, part.offset, range, version);
    return within(tl_cache_find(ctx, key_of(ctx, tl_object_whole(range.address), &version)), 0, range,
                  version);
}

/* Downloads */

typedef struct {
    tl_ctx *ctx;
    tl_object_range range; /* that is wanted */
    tl_fetched result;

    tl_cache_draft *draft;    /* NULL until a body comes */
    tl_version version;       /* of the draft's bytes */
    int64_t first, next, end; /* in the object: the draft's first byte, its next, and its end or else -1 */

    /* Of the present attempt: */
    int64_t body_end;
    const char *problem; /* why its body is not taken */
} download;

static bool can_resume(const download *d)
{
    return d->draft && d->end >= 0 && tl_version_is_distinct(&d->version);
}

static void start_draft(download *d, const tl_answer *answer)
{
    tl_ctx *ctx = d->ctx;
    int64_t size = answer->version.size;
    tl_object_range part = clipped(d->range, TL_MAX(size, 0));
    bool is_part = answer->status == 206;
    d->version = answer->version;
    d->first = d->next = is_part ? (int64_t)part.offset : 0;
    d->end = is_part ? (int64_t)(part.offset + part.size) : size;

    /* A server that ignores ranges sends the whole object, which then serves for all ranges. */
    int64_t bytes = TL_MAX(d->end - d->first, 0), limit = tl_cache_limit(ctx);
    tl_check(ctx, !tl_request_is_ahead() || bytes <= limit / AHEAD_SHARE, "it is too large to read ahead");
    tl_check(
        ctx, is_part || d->range.offset == 0 || bytes <= limit / 2,
        "the server of %s sends only whole objects, and this one would fill over half of the cache; raise "
        "TL_CACHE_SIZE, or copy it",
        d->range.address);
    d->draft = tl_cache_start(ctx, bytes);
}

static bool start_body(void *payload, const tl_answer *answer)
{
    download *d = payload;
    tl_version known = tl_version_known(d->range.address);
    bool is_known = known.presence == TL_PRESENT;
    if ((is_known && !tl_version_agrees(&known, &answer->version)) ||
        (can_resume(d) && !tl_version_agrees(&d->version, &answer->version))) {
        d->problem = changed;
        return false;
    }
    if (!tl_require(
            d->ctx, answer->is_framed || is_known || answer->version.is_page,
            "the server of %s states no length, so a broken reply would pass for a whole one; copy the data",
            d->range.address))
        return false;

    /* The first reply only has to tell the version, if the cache has that. */
    if (!d->draft && !is_known && answer->version.size >= 0)
        d->result = look_in_cache(d->ctx, d->range, answer->version);
    if (d->result.stream) {
        d->result.version = tl_version_learn(d->range.address, answer->version);
        if (!tl_version_agrees(&d->result.version, &answer->version))
            tl_fail(d->ctx, TL_CANNOT_FETCH "%s: %s", d->range.address, changed);
        return false;
    }

    if (!can_resume(d) || answer->status != 206)
        start_draft(d, answer);
    d->body_end = answer->length >= 0 ? answer->first + answer->length : max_unstated;
    if (answer->first != d->next || (d->end >= 0 && d->body_end > d->end))
        d->problem = "the server sends another part than it is asked for; copy the data";
    return tl_ok(d->ctx) && !d->problem;
}

static bool write_body(void *payload, const char *bytes, size_t size)
{
    download *d = payload;
    if (d->next + (int64_t)size > d->body_end) {
        d->problem = "the server sends more than it states; copy the data";
        d->draft = NULL;
        return false;
    }
    tl_cache_append(d->ctx, d->draft, bytes, size);
    d->next += (int64_t)size;
    return tl_ok(d->ctx);
}

/* Enters a whole draft into the cache, unless it is of another version than is known. */
static void finish(download *d)
{
    tl_version version = d->version;
    if (d->end < 0)
        version.size = d->next;
    if (d->first == 0 && d->next == version.size && !version.is_page)
        version.crc = tl_cache_draft_crc(d->draft);

    tl_version known = tl_version_learn(d->range.address, version);
    if (!tl_version_agrees(&known, &version)) {
        d->problem = changed;
        d->draft = NULL;
        return;
    }
    tl_object_range held = {
        .address = d->range.address, .offset = (size_t)d->first, .size = (size_t)(d->next - d->first)};
    d->result = within(tl_cache_publish(d->ctx, d->draft, key_of(d->ctx, held, &known)), held.offset,
                       d->range, known);
}

static tl_answer attempt(download *d)
{
    tl_ctx *ctx = d->ctx;
    size_t from = can_resume(d) ? (size_t)d->next : d->range.offset;
    size_t end = can_resume(d) ? (size_t)d->end : d->range.offset + d->range.size;
    const char *range =
        end >= TL_TO_THE_END ? tl_format(ctx, "%zu-", from) : tl_format(ctx, "%zu-%zu", from, end - 1);
    d->problem = NULL;
    tl_answer answer = tl_request_send(ctx, (tl_get){.address = d->range.address,
                                                     .range = range,
                                                     .start = start_body,
                                                     .write = write_body,
                                                     .payload = d});

    bool is_whole = d->draft && (d->end >= 0 ? d->next == d->end : !answer.problem);
    if (tl_ok(ctx) && !d->problem && !d->result.stream && is_whole)
        finish(d);

    bool has_vanished = answer.version.presence == TL_ABSENT || answer.status == 416;
    if (has_vanished && (d->draft || tl_version_known(d->range.address).presence == TL_PRESENT))
        d->problem = changed;
    if (!answer.problem && !d->problem)
        d->problem = "its reply is cut short; check the network and the server";
    if (d->problem)
        answer = (tl_answer){.problem = d->problem, .transient = true};
    return answer;
}

static tl_fetched run_download(download *d, bool may_be_forbidden)
{
    tl_ctx *ctx = d->ctx;
    const char *address = d->range.address;
    int failures = 0, n_changed = 0, n_refused = 0;
    int64_t furthest = 0;
    while (tl_ok(ctx)) {
        tl_answer answer = attempt(d);
        if (d->result.stream || !tl_ok(ctx))
            break;

        /* One refusal alone may be a passing fault. */
        tl_presence presence = answer.version.presence;
        n_refused += presence == TL_FORBIDDEN;
        if (presence == TL_FORBIDDEN && may_be_forbidden && n_refused == 1)
            continue;
        bool is_unknown = !d->draft && tl_version_known(address).presence != TL_PRESENT;
        if (is_unknown && (presence == TL_ABSENT || (presence == TL_FORBIDDEN && may_be_forbidden))) {
            tl_version none = {.presence = presence, .seen = answer.version.seen};
            tl_check(ctx, tl_version_learn(address, none).presence == presence, TL_CANNOT_FETCH "%s: %s",
                     address, changed);
            return (tl_fetched){.version = none};
        }

        /* An attempt that has brought new bytes is no failure. */
        if (can_resume(d) && d->next > d->first && d->next > furthest) {
            furthest = d->next;
            failures = 0;
            continue;
        }
        n_changed += answer.problem == changed;
        answer.transient &= n_changed < CHANGED_ATTEMPTS;
        tl_request_retry(ctx, address, &answer, &failures);
    }
    return tl_ok(ctx) ? d->result : (tl_fetched){0};
}

static bool is_settled(const tl_fetched *found, bool may_be_forbidden)
{
    tl_presence presence = found->version.presence;
    return found->stream || presence == TL_ABSENT || (presence == TL_FORBIDDEN && may_be_forbidden);
}

static tl_fetched fetch(tl_ctx *ctx, tl_object_range range, bool may_be_forbidden)
{
    if (!tl_ok(ctx))
        return (tl_fetched){0};
    tl_fetched found = look_in_cache(ctx, range, tl_version_known(range.address));
    if (is_settled(&found, may_be_forbidden))
        return found;

    /* Of the threads and ranks that want the same bytes, one fetches them while the others wait. */
    tl_ctx lock = {0};
    tl_cache_lock(&lock, tl_format(&lock, "%zu %zu %s", range.offset, range.size, range.address));
    tl_check(ctx, tl_ok(&lock), "%s", lock.message);
    found = look_in_cache(ctx, range, tl_version_known(range.address));
    if (!is_settled(&found, may_be_forbidden))
        found = run_download(&(download){.ctx = ctx, .range = range}, may_be_forbidden);
    tl_ctx_close(&lock);
    return tl_ok(ctx) ? found : (tl_fetched){0};
}

tl_fetched tl_object_fetch(tl_ctx *ctx, tl_object_range range)
{
    return fetch(ctx, range, false);
}

tl_fetched tl_object_probe(tl_ctx *ctx, tl_object_range range)
{
    return fetch(ctx, range, true);
}

static tl_version version_of(tl_ctx *ctx, const char *address, bool may_be_forbidden)
{
    tl_version version = tl_version_known(address);
    if (version.presence == TL_PRESENT)
        return version;
    tl_scope scope = tl_scope_open(ctx);
    version =
        fetch(ctx, (tl_object_range){.address = address, .size = TL_OBJECT_HEAD}, may_be_forbidden).version;
    tl_scope_close(ctx, scope);
    return version;
}

tl_version tl_object_version(tl_ctx *ctx, const char *address)
{
    return version_of(ctx, address, false);
}

tl_version tl_object_confirm(tl_ctx *ctx, const char *address)
{
    tl_scope scope = tl_scope_open(ctx);
    download d = {.ctx = ctx, .range = tl_object_whole(address)};
    run_download(&d, false);
    tl_scope_close(ctx, scope);
    return d.version;
}

bool tl_object_has_failed(const tl_ctx *ctx)
{
    return !tl_ok(ctx) && (strstr(ctx->message, TL_CANNOT_FETCH) || strstr(ctx->message, TL_CANNOT_CACHE));
}

static tl_fetched fetch_present(tl_ctx *ctx, tl_object_range range)
{
    tl_fetched found = tl_object_fetch(ctx, range);
    tl_check(ctx, found.stream, "%s does not exist; check the address", range.address);
    return found;
}

size_t tl_object_read(tl_ctx *ctx, tl_object_range range, void *bytes)
{
    tl_version version = tl_object_version(ctx, range.address);
    if (version.presence == TL_PRESENT && clipped(range, version.size).size == 0)
        return 0;

    tl_scope scope = tl_scope_open(ctx);
    tl_fetched found = fetch_present(ctx, range);
    tl_check(ctx, tl_file_read_at(found.stream, found.offset, bytes, found.size), "cannot read %s",
             found.path);
    tl_scope_close(ctx, scope);
    return tl_ok(ctx) ? found.size : 0;
}

const char *tl_object_local(tl_ctx *ctx, const char *path)
{
    if (!tl_path_is_address(path))
        return path;
    const char *address = tl_address_admit(ctx, path);
    tl_fetched found = fetch_present(ctx, tl_object_whole(address));
    return tl_ok(ctx) ? found.path : address;
}

bool tl_object_is_file(tl_ctx *ctx, const char *path)
{
    if (!tl_path_is_address(path))
        return tl_path_is_file(path);
    const char *address = tl_address_admit(ctx, path);
    if (!tl_ok(ctx) || tl_has_ending(address, "zarr") || tl_address_fixed_length(address) < strlen(address) ||
        (tl_after(address, "s3:") && !*tl_address_path(address)))
        return false;
    tl_version version = version_of(ctx, address, true);
    return version.presence == TL_PRESENT && !version.is_page;
}
