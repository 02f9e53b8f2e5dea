#include "nowcast/follow/recent.h"

#include "base/stamp.h"
#include "base/text.h"

#include <math.h>
#include <stdlib.h>

/* A file is SETTLING until it has been left alone for a while, and then it is opened. It is NO_DATA if it is
 * a note or a picture. */
typedef enum { SETTLING, USABLE, REFUSED, NO_DATA, STATES } file_state;

/* The most files in each state. Beyond that, the one that came first is opened at once, or else forgotten. */
static const size_t most_files[STATES] = {[SETTLING] = 256, [USABLE] = 512, [REFUSED] = 64, [NO_DATA] = 64};

/* Seconds. A refused file is tried again, since a lock or a permission may have been the reason. */
static const double settling_time = 1, retry_time = 30;
/* The seconds by which a frame may lie ahead of this machine's clock. */
enum { MOST_AHEAD = 15 * 60 };
/* A file that was written so many seconds after the latest one has come late, and is not just part of the
 * archive. */
enum { LATENESS = 10 };
enum { MOST_NOTES = 5, REFUSALS_OF_DEFEAT = 3 };

typedef struct {
    char *path;
    tl_stamp stamp;
    file_state state;
    double since;  /* by tl_clock: when it got the stamp, or was last refused */
    int64_t last;  /* the time of its last frame, if it is usable */
    bool is_noted; /* a note has said that it is passed over */
} recent_file;

struct tl_recent {
    const char *name;
    tl_radar_options options;
    int64_t span;
    recent_file *files; /* in the order in which they came */
    size_t count, capacity;

    bool has_changed, was_ever_usable;
    size_t n_refusals;
    char first_refusal[sizeof((tl_ctx){0}.message)];
    size_t n_notes; /* that were due since the last review */
};

static void release(void *object)
{
    tl_recent *recent = object;
    for (size_t i = 0; i < recent->count; i++)
        free(recent->files[i].path);
    free(recent->files);
}

tl_recent *tl_recent_new(tl_ctx *ctx, const char *name, tl_radar_options options, int64_t span)
{
    tl_recent *recent = TL_NEW(ctx, tl_recent, 1);
    *recent = (tl_recent){.name = name, .options = options, .span = span};
    recent->files = tl_grow(NULL, &recent->capacity, 1, sizeof *recent->files);
    return tl_own(ctx, recent, release);
}

static int compare_moments(struct timespec a, struct timespec b)
{
    return a.tv_sec != b.tv_sec ? TL_COMPARE(a.tv_sec, b.tv_sec) : TL_COMPARE(a.tv_nsec, b.tv_nsec);
}

static bool is_same_version(const tl_stamp *a, const tl_stamp *b)
{
    return a->st_ino == b->st_ino && a->st_size == b->st_size && compare_moments(a->st_ctim, b->st_ctim) == 0;
}

static size_t count_in(const tl_recent *recent, file_state state)
{
    size_t count = 0;
    for (size_t i = 0; i < recent->count; i++)
        count += recent->files[i].state == state;
    return count;
}

/* There must be one. */
static recent_file *first_in(const tl_recent *recent, file_state state)
{
    recent_file *file = recent->files;
    while (file->state != state)
        file++;
    return file;
}

static void forget(tl_recent *recent, recent_file *file)
{
    free(file->path);
    recent->count--;
    memmove(file, file + 1, (size_t)(recent->files + recent->count - file) * sizeof *file);
}

static void pass_over(tl_ctx *ctx, tl_recent *recent, recent_file *file, const char *reason)
{
    if (file->is_noted)
        return;
    file->is_noted = true;
    recent->n_notes++;
    if (recent->n_notes > MOST_NOTES)
        return;
    if (tl_after(reason, file->path))
        tl_note(ctx, "passed over %s", reason);
    else
        tl_note(ctx, "passed over %s: %s", file->path, reason);
}

/* The notes on a radar would be the same for every file, so they are dropped. */
static tl_radar *open_quietly(tl_ctx *ctx, const tl_recent *recent, const char *const *paths, size_t count)
{
    FILE *log = ctx->log;
    ctx->log = NULL;
    tl_radar *radar = tl_radar_open_files(ctx, recent->name, paths, count, recent->options);
    ctx->log = log;
    return radar;
}

static void refuse(tl_ctx *ctx, tl_recent *recent, recent_file *file, const char *reason)
{
    if (recent->n_refusals == 0)
        snprintf(recent->first_refusal, sizeof recent->first_refusal, "%s", reason);
    recent->n_refusals += !file->is_noted;
    file->state = REFUSED;
    file->since = tl_clock();
    pass_over(ctx, recent, file, reason);
}

/* Opens the file, and gives it its next state. A mistake in the settings stays an error. */
static void examine(tl_ctx *ctx, tl_recent *recent, recent_file *file)
{
    tl_scope scope = tl_scope_open(ctx);
    const tl_radar *radar = open_quietly(ctx, recent, (const char *[]){file->path}, 1);
    file->state = NO_DATA;
    if (radar) {
        file->last = radar->times[radar->n_frames - 1];
        if (radar->echo != TL_RAIN_RATE)
            tl_fail_usage(ctx, "--follow is for a radar network, and %s has separate events", file->path);
        tl_check(ctx, file->last <= tl_now_ms() / 1000 + MOST_AHEAD,
                 "%s has a frame at %s UTC, which is in the future by this machine's clock", file->path,
                 tl_date_label(file->last).text);
    }

    if (ctx->status == TL_FAILED) {
        refuse(ctx, recent, file, tl_recover(ctx));
    } else if (radar) {
        file->state = USABLE;
        file->is_noted = false;
        recent->has_changed = recent->was_ever_usable = true;
    }
    tl_scope_close(ctx, scope);
}

static void forget_old_frames(tl_ctx *ctx, tl_recent *recent)
{
    recent_file latest = {.path = "", .last = INT64_MIN};
    for (const recent_file *file = recent->files; file < recent->files + recent->count; file++)
        if (file->state == USABLE && file->last > latest.last)
            latest = *file;

    const char *latest_path = tl_format(ctx, "%s", latest.path);
    size_t kept = 0;
    for (recent_file *file = recent->files; file < recent->files + recent->count; file++) {
        if (file->state != USABLE || file->last >= latest.last - recent->span) {
            recent->files[kept++] = *file;
            continue;
        }
        if (file->stamp.st_ctim.tv_sec > latest.stamp.st_ctim.tv_sec + LATENESS)
            pass_over(ctx, recent, file,
                      tl_format(ctx, "its frame of %s comes too late, since %s has that of %s",
                                tl_date_label(file->last).text, latest_path,
                                tl_date_label(latest.last).text));
        free(file->path);
    }
    recent->count = kept;
}

static void prune(tl_ctx *ctx, tl_recent *recent)
{
    forget_old_frames(ctx, recent);
    for (file_state state = USABLE; state < STATES; state++)
        while (count_in(recent, state) > most_files[state])
            forget(recent, first_in(recent, state));
}

void tl_recent_offer(tl_ctx *ctx, const char *path, void *payload)
{
    tl_recent *recent = payload;
    for (size_t i = 0; i < recent->count; i++)
        if (tl_equal(recent->files[i].path, path))
            return;

    char *copy = memcpy(tl_calloc(strlen(path) + 1, 1), path, strlen(path) + 1);
    recent->files = tl_grow(recent->files, &recent->capacity, recent->count + 1, sizeof *recent->files);
    recent->files[recent->count++] =
        (recent_file){.path = copy, .stamp = tl_stamp_take(path), .since = tl_clock()};
    if (count_in(recent, SETTLING) > most_files[SETTLING]) {
        examine(ctx, recent, first_in(recent, SETTLING));
        prune(ctx, recent);
    }
}

/* Returns false if the file is gone. */
static bool review_file(tl_ctx *ctx, tl_recent *recent, recent_file *file)
{
    tl_stamp now = tl_stamp_take(file->path);
    if (!is_same_version(&now, &file->stamp)) {
        recent->has_changed |= file->state == USABLE;
        *file = (recent_file){.path = file->path, .stamp = now, .since = tl_clock()};
    }
    if (!S_ISREG(now.st_mode))
        return false;

    double waited = tl_clock() - file->since;
    if ((file->state == SETTLING && waited >= settling_time) ||
        (file->state == REFUSED && waited >= retry_time))
        examine(ctx, recent, file);
    return true;
}

tl_recent_news tl_recent_review(tl_ctx *ctx, tl_recent *recent)
{
    bool lost_usable = false;
    for (size_t i = recent->count; tl_ok(ctx) && i > 0; i--) {
        recent_file *file = &recent->files[i - 1];
        bool was_usable = file->state == USABLE;
        if (!review_file(ctx, recent, file)) {
            lost_usable |= was_usable;
            forget(recent, file);
        }
    }
    prune(ctx, recent);
    if (recent->n_notes > MOST_NOTES)
        tl_note(ctx, "passed over %zu more files", recent->n_notes - MOST_NOTES);

    bool is_defeated = !recent->was_ever_usable && recent->n_refusals >= REFUSALS_OF_DEFEAT;
    tl_recent_news news = {.has_changed = recent->has_changed,
                           .is_settling = count_in(recent, SETTLING) > 0,
                           .was_emptied = lost_usable && count_in(recent, USABLE) == 0,
                           .defeat = is_defeated ? recent->first_refusal : NULL};
    recent->has_changed = false;
    recent->n_notes = 0;
    return news;
}

double tl_recent_horizon(const tl_recent *recent)
{
    double latest = -INFINITY;
    for (const recent_file *file = recent->files; file < recent->files + recent->count; file++)
        if (file->state == USABLE)
            latest = fmax(latest, (double)file->last);
    return latest - (double)recent->span;
}

bool tl_recent_is_unchanged(const tl_recent *recent)
{
    for (const recent_file *file = recent->files; file < recent->files + recent->count; file++) {
        tl_stamp now = tl_stamp_take(file->path);
        if (file->state == USABLE && !is_same_version(&now, &file->stamp))
            return false;
    }
    return true;
}

/* A usable file while the radar is put together. */
typedef struct {
    recent_file *file;
    bool is_grouped;      /* it goes with the files of this or an earlier group */
    const char *conflict; /* why it does not go with the latest group; NULL for a file of that */
} candidate;

static int later_first(const void *one, const void *other)
{
    const recent_file *a = ((const candidate *)one)->file, *b = ((const candidate *)other)->file;
    int order = compare_moments(b->stamp.st_ctim, a->stamp.st_ctim);
    return order != 0 ? order : strcmp(b->path, a->path);
}

/* NULL if the files make one radar. */
static const char *conflict_among(tl_ctx *ctx, const tl_recent *recent, const char *const *paths,
                                  size_t count)
{
    tl_ctx trial = {0};
    open_quietly(&trial, recent, paths, count);
    const char *conflict = tl_ok(&trial) ? NULL : tl_format(ctx, "%s", trial.message);
    tl_ctx_close(&trial);
    return conflict;
}

/* Begins a group with the candidate `first`, and adds each other that goes with it. Returns the count of its
 * paths. */
static size_t gather(tl_ctx *ctx, const tl_recent *recent, candidate *candidates, size_t count, size_t first,
                     const char **paths)
{
    size_t size = 0;
    for (size_t i = 0; i < count; i++) {
        candidate *c = &candidates[(first + i) % count];
        paths[size] = c->file->path;
        c->conflict = conflict_among(ctx, recent, paths, size + 1);
        c->is_grouped |= !c->conflict;
        size += !c->conflict;
    }
    return size;
}

tl_radar *tl_recent_open(tl_ctx *ctx, tl_recent *recent)
{
    candidate *candidates = TL_NEW(ctx, candidate, recent->count);
    size_t count = 0;
    for (recent_file *file = recent->files; file < recent->files + recent->count; file++)
        if (file->state == USABLE)
            candidates[count++].file = file;
    qsort(candidates, count, sizeof *candidates, later_first);

    const char **paths = TL_NEW(ctx, const char *, count);
    for (size_t i = 0; i < count; i++)
        paths[i] = candidates[i].file->path;
    const char *conflict = conflict_among(ctx, recent, paths, count);
    if (!conflict)
        return open_quietly(ctx, recent, paths, count);

    for (size_t first = 0; first < count; first++) {
        size_t size = candidates[first].is_grouped ? 0 : gather(ctx, recent, candidates, count, first, paths);
        if (3 * size < 2 * count)
            continue;
        for (const candidate *c = candidates; c < candidates + count; c++)
            if (c->conflict)
                pass_over(ctx, recent, c->file, c->conflict);
        return open_quietly(ctx, recent, paths, size);
    }
    tl_fail(ctx, "%s", conflict);
    return NULL;
}
