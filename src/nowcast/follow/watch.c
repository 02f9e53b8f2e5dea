#include "nowcast/follow/watch.h"

#include "base/date.h"
#include "base/lists.h"
#include "base/path.h"
#include "base/random.h"
#include "base/text.h"
#include "catalog/files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <math.h>
#include <stdalign.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

enum { MOST_DEPTH = 24, WATCHED_FOLDERS = 16, EVENT_BYTES = 1 << 15 };
/* The table of versions has so many rows, of so many hashes each. */
enum { VERSION_ROWS = 1 << 15, VERSION_WAYS = 4 };

/* A file may show in its folder so many seconds after the time that it bears. */
static const double listing_delay = 5;

/* Times of change are seconds by the file system's clock, which need not be this machine's. */
typedef struct {
    DIR *entries;
    char path[PATH_MAX];
    double changed;
    double moved; /* when it, or a folder above it, was moved here with files that are older; or 0 */
} open_folder;

typedef struct {
    int descriptor; /* inotify's; 0 in a free slot */
    int depth;
    char path[PATH_MAX];
} watched_folder;

struct tl_watch {
    const char *root;
    tl_words patterns; /* for the names at the first depths below the root */
    bool literal;      /* they are names, and have no wildcards */
    tl_watch_visitor *visit;
    void *payload;

    open_folder open[MOST_DEPTH]; /* from the root down to where the sweep is */
    int n_open;
    bool has_swept;
    double began;     /* the sweep, by tl_clock */
    double known;     /* every change up to this time has been visited */
    double latest;    /* the latest change that has been seen, */
    double latest_at; /* and when that was, by tl_clock */
    /* Hashes of versions of files that have been visited, which spare most second visits of those that are
     * newer than `known`. */
    uint64_t versions[VERSION_ROWS][VERSION_WAYS];

    int inotify;
    watched_folder watched[WATCHED_FOLDERS];
    size_t n_watched; /* ever; the slots are taken in turn */
};

void tl_watch_rewind(tl_watch *watch)
{
    while (watch->n_open > 0)
        closedir(watch->open[--watch->n_open].entries);
    watch->has_swept = false;
    watch->known = watch->latest = -INFINITY;
    memset(watch->versions, 0, sizeof watch->versions);
}

void tl_watch_ignore_before(tl_watch *watch, double time)
{
    watch->known = fmax(watch->known, time);
}

static void release(void *object)
{
    tl_watch *watch = object;
    tl_watch_rewind(watch);
    if (watch->inotify >= 0)
        close(watch->inotify);
}

/* The root is the folder itself, that of the file, or the deepest one before the pattern's first wildcard. */
static void find_root(tl_ctx *ctx, tl_watch *watch, const char *path)
{
    watch->root = path;
    watch->literal = tl_path_exists(path);
    if (tl_path_is_folder(path))
        return;

    size_t plain = strcspn(path, watch->literal ? "" : "*?[");
    tl_check(ctx, watch->literal || path[plain], "%s does not exist; check the path", path);
    while (plain > 0 && path[plain] != '/')
        plain--;
    watch->root = tl_format(ctx, "%.*s", (int)TL_MAX(plain, 1), path);
    watch->patterns = tl_split(ctx, path + plain, "/");
}

tl_watch *tl_watch_new(tl_ctx *ctx, const char *path, tl_watch_visitor *visit, void *payload)
{
    tl_watch *watch = TL_NEW(ctx, tl_watch, 1);
    watch->visit = visit;
    watch->payload = payload;
    /* If the system has no more of these to give, the sweep still finds everything. */
    watch->inotify = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    tl_own(ctx, watch, release);
    tl_watch_rewind(watch);

    find_root(ctx, watch, tl_path_absolute(ctx, NULL, path));
    tl_check(ctx, !tl_zarr_exists(watch->root),
             "%s is a Zarr store, which cannot be followed; follow a folder of files", watch->root);
    tl_check(ctx, access(watch->root, R_OK | X_OK) == 0, "cannot list %s: %s", watch->root, strerror(errno));
    return tl_ok(ctx) ? watch : NULL;
}

/* Whether the path covers an entry of this name, in a folder that lies `depth` below the root. */
static bool covers(const tl_watch *watch, int depth, const char *name)
{
    if ((size_t)depth >= watch->patterns.count)
        return *name != '.';
    const char *pattern = watch->patterns.items[depth];
    if (watch->literal)
        return tl_equal(pattern, name);
    return !tl_among(name, ". ..") && fnmatch(pattern, name, FNM_PERIOD) == 0;
}

static void offer(tl_ctx *ctx, const tl_watch *watch, const char *folder, int depth, const char *name)
{
    if ((size_t)depth + 1 < watch->patterns.count)
        return;
    tl_scope scope = tl_scope_open(ctx);
    const char *path = tl_format(ctx, "%s/%s", folder, name);
    if (tl_path_is_file(path) && !tl_files_is_passed_over(ctx, path))
        watch->visit(ctx, path, watch->payload);
    tl_scope_close(ctx, scope);
}

static const watched_folder *watched_by(const tl_watch *watch, int descriptor)
{
    for (const watched_folder *folder = watch->watched; folder < watch->watched + WATCHED_FOLDERS; folder++)
        if (folder->descriptor == descriptor)
            return folder;
    return NULL;
}

static void ask_inotify(tl_watch *watch, int depth)
{
    const char *path = watch->open[depth].path;
    int descriptor = inotify_add_watch(watch->inotify, path, IN_CLOSE_WRITE | IN_MOVED_TO | IN_CREATE);
    if (descriptor < 0 || watched_by(watch, descriptor))
        return;

    watched_folder *slot = &watch->watched[watch->n_watched++ % WATCHED_FOLDERS];
    if (slot->descriptor > 0)
        inotify_rm_watch(watch->inotify, slot->descriptor);
    slot->descriptor = descriptor;
    slot->depth = depth;
    memcpy(slot->path, path, sizeof slot->path);
}

static void hear_inotify(tl_ctx *ctx, const tl_watch *watch)
{
    alignas(struct inotify_event) char events[EVENT_BYTES];
    ssize_t size = read(watch->inotify, events, sizeof events);
    for (ssize_t at = 0; tl_ok(ctx) && at < size;) {
        const struct inotify_event *event = (const struct inotify_event *)(events + at);
        const watched_folder *folder = watched_by(watch, event->wd);
        if (folder && event->len > 0 && covers(watch, folder->depth, event->name))
            offer(ctx, watch, folder->path, folder->depth, event->name);
        at += (ssize_t)(sizeof *event + event->len);
    }
}

static double seconds_of(struct timespec time)
{
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

/* Goes down into the folder, unless it cannot be listed. */
static void enter(tl_watch *watch, const char *path, const struct stat *status)
{
    if (watch->n_open == MOST_DEPTH || strlen(path) >= PATH_MAX)
        return;
    open_folder *folder = &watch->open[watch->n_open];
    folder->entries = opendir(path);
    if (!folder->entries)
        return;
    memcpy(folder->path, path, strlen(path) + 1);
    folder->changed = seconds_of(status->st_ctim);
    folder->moved = 0;

    /* Moving a folder changes its status and its parent, but not its content. */
    if (watch->n_open > 0) {
        const open_folder *parent = folder - 1;
        bool was_moved = folder->changed != seconds_of(status->st_mtim) && parent->changed > watch->known;
        folder->moved = fmax(parent->moved, was_moved ? folder->changed : 0);
    }
    watch->n_open++;
}

/* Enters the version into the table, in place of the oldest of its row. Returns whether it was there already.
 */
static bool recalls(tl_watch *watch, const char *name, ino_t inode, double changed)
{
    uint64_t moment;
    memcpy(&moment, &changed, sizeof moment);
    tl_random random =
        tl_random_stream(moment, (uint64_t)inode << 32 ^ crc32_z(0, (const Bytef *)name, strlen(name)));
    uint64_t hash = tl_random_bits(&random), *row = watch->versions[hash % VERSION_ROWS];
    for (int way = 0; way < VERSION_WAYS; way++)
        if (row[way] == hash)
            return true;

    memmove(row + 1, row, (VERSION_WAYS - 1) * sizeof *row);
    row[0] = hash;
    return false;
}

static void look_at(tl_ctx *ctx, tl_watch *watch, const struct dirent *entry)
{
    int depth = watch->n_open - 1;
    const open_folder *folder = &watch->open[depth];
    const char *name = entry->d_name;
    int parent = dirfd(folder->entries);
    struct stat own, status;
    if (parent < 0 || !covers(watch, depth, name) || fstatat(parent, name, &own, AT_SYMLINK_NOFOLLOW) != 0)
        return;
    status = own;
    if (S_ISLNK(own.st_mode) && fstatat(parent, name, &status, 0) != 0)
        return;

    if (S_ISDIR(status.st_mode)) {
        tl_scope scope = tl_scope_open(ctx);
        const char *path = tl_format(ctx, "%s/%s", folder->path, name);
        if (!tl_zarr_exists(path))
            enter(watch, path, &status);
        tl_scope_close(ctx, scope);
        return;
    }

    double changed = fmax(fmax(seconds_of(own.st_ctim), seconds_of(status.st_ctim)), folder->moved);
    if (changed > watch->latest) {
        watch->latest = changed;
        watch->latest_at = tl_clock();
        ask_inotify(watch, depth);
    }
    if (changed > watch->known && !recalls(watch, name, status.st_ino, changed))
        offer(ctx, watch, folder->path, depth, name);
}

static void begin_sweep(tl_watch *watch)
{
    struct stat status;
    watch->began = tl_clock();
    if (stat(watch->root, &status) == 0)
        enter(watch, watch->root, &status);
    if (watch->n_open > 0)
        ask_inotify(watch, 0);
}

/* The sweep has seen all that changed before it began. The latest change tells when that was, at the
 * earliest, by the file system's clock. */
static void end_sweep(tl_watch *watch)
{
    double began = watch->latest + (watch->began - watch->latest_at);
    watch->known = fmax(watch->known, fmin(watch->latest, began - listing_delay));
    watch->has_swept = true;
}

bool tl_watch_poll(tl_ctx *ctx, tl_watch *watch, double seconds)
{
    hear_inotify(ctx, watch);
    if (watch->n_open == 0)
        begin_sweep(watch);

    double deadline = tl_clock() + seconds;
    while (tl_ok(ctx) && watch->n_open > 0 && tl_clock() < deadline) {
        const struct dirent *entry = readdir(watch->open[watch->n_open - 1].entries);
        if (entry) {
            look_at(ctx, watch, entry);
            continue;
        }
        closedir(watch->open[--watch->n_open].entries);
        if (watch->n_open == 0)
            end_sweep(watch);
    }
    return watch->has_swept;
}
