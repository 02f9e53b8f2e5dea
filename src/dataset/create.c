#include "dataset/create.h"

#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"
#include "dataset/writer.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>
#include <zlib.h>

/* What the jobs share. */
typedef struct {
    _Atomic size_t next, done;
    _Atomic bool failed;
    char message[sizeof((tl_ctx){0}).message];
} board;

/* A date's row of the ledger is written once its chunk is on disk, so it also says that the date is done. */
typedef struct {
    uint64_t checksum; /* of the rest, and of all that the dataset is made from */
    tl_running_statistics
        summaries[]; /* [field] of the values, then [field] of their changes since the date before */
} row;

typedef struct {
    tl_dataset *dataset;
    const char *folder;
    const tl_zarr *data;
    int ledger;
    unsigned long fingerprint;
    board *board;
} work;

static size_t row_bytes(const work *w)
{
    return sizeof(row) + 2 * w->dataset->n_fields * sizeof(tl_running_statistics);
}

static uint64_t checksum_of(const work *w, const row *r)
{
    return (uint64_t)1 << 32 |
           crc32_z(w->fingerprint, (const Bytef *)r->summaries, row_bytes(w) - sizeof(row));
}

static bool read_row(const work *w, size_t date, row *r)
{
    return pread(w->ledger, r, row_bytes(w), (off_t)(date * row_bytes(w))) == (ssize_t)row_bytes(w) &&
           r->checksum == checksum_of(w, r);
}

static bool is_done(tl_ctx *ctx, const work *w, size_t date, row *r)
{
    tl_scope scope = tl_scope_open(ctx);
    bool done = read_row(w, date, r) && tl_path_exists(tl_format(ctx, "%s/%zu.0.0.0", w->data->path, date));
    tl_scope_close(ctx, scope);
    return done;
}

static unsigned long fingerprint_of(tl_ctx *ctx, const tl_creation *creation, const tl_dataset *dataset)
{
    const tl_choices *c = &creation->choices;
    const tl_catalog *catalog = dataset->direct->catalog;
    const char *text =
        tl_format(ctx, "%s %lld %lld %d %d %d %s", TL_VERSION, (long long)creation->accumulated_over,
                  (long long)c->least_lead, c->duplicates, c->nearest, c->grid_winds,
                  tl_json_text(ctx, dataset->attributes, 0));
    unsigned long crc = crc32_z(0, (const Bytef *)text, strlen(text));
    crc = crc32_z(crc, (const Bytef *)dataset->dates, dataset->n_dates * sizeof *dataset->dates);
    for (const tl_input *input = catalog->inputs; input < catalog->inputs + catalog->n_inputs; input++) {
        const char *name = strrchr(input->path, '/') ? strrchr(input->path, '/') + 1 : input->path;
        crc = crc32_z(crc, (const Bytef *)name, strlen(name));
        crc = crc32_z(crc, (const Bytef *)(int64_t[]){input->size, input->modified}, 2 * sizeof(int64_t));
    }
    return crc;
}

/* values: [field, member, point] */
static void read_date(tl_ctx *ctx, const tl_dataset *dataset, size_t date, float *values, char *room)
{
    for (size_t m = 0; m < dataset->n_members; m++)
        tl_from_files_read(ctx, dataset, date, m, NULL, values + m * dataset->n_points,
                           dataset->n_members * dataset->n_points, room);
}

static void write_date(tl_ctx *ctx, const work *w, size_t date, const float *values, const float *earlier,
                       row *r)
{
    const tl_dataset *dataset = w->dataset;
    size_t count = dataset->n_members * dataset->n_points;
    for (size_t f = 0; tl_ok(ctx) && f < dataset->n_fields; f++) {
        r->summaries[f] = tl_statistics_of(values + f * count, NULL, count);
        r->summaries[dataset->n_fields + f] =
            earlier ? tl_statistics_of(values + f * count, earlier + f * count, count)
                    : (tl_running_statistics){0};
        tl_check(ctx, isfinite(r->summaries[f].minimum + r->summaries[f].maximum),
                 "the files have an infinite %s at %s; repair it, or leave out the date",
                 dataset->fields[f].name, tl_date_label(dataset->dates[date]).text);
    }
    r->checksum = checksum_of(w, r);
    tl_zarr_write_chunk(ctx, w->data, date, values);
    tl_check(ctx, pwrite(w->ledger, r, row_bytes(w), (off_t)(date * row_bytes(w))) == (ssize_t)row_bytes(w),
             "cannot write in %s: %s", w->folder, strerror(errno));
}

/* Takes runs of dates, so that it has each date's predecessor and the chunks that they share. */
static void run_job(const work *w, size_t run)
{
    tl_ctx context = {0}, *ctx = &context;
    const tl_dataset *dataset = w->dataset;
    float *values = (float *)TL_NEW(ctx, char, w->data->chunk_bytes),
          *earlier = (float *)TL_NEW(ctx, char, w->data->chunk_bytes);
    char *room = TL_NEW(ctx, char, tl_from_files_room(dataset));
    row *r = tl_alloc(ctx, row_bytes(w), 1);
    size_t held = SIZE_MAX;
    for (size_t first; tl_ok(ctx) && (first = atomic_fetch_add(&w->board->next, run)) < dataset->n_dates;) {
        for (size_t d = first; tl_ok(ctx) && !w->board->failed && d < TL_MIN(first + run, dataset->n_dates);
             d++) {
            if (dataset->missing[d] || is_done(ctx, w, d, r))
                continue;
            bool follows = d > 0 && !dataset->missing[d - 1];
            if (follows && held != d - 1)
                read_date(ctx, dataset, d - 1, earlier, room);
            read_date(ctx, dataset, d, values, room);
            write_date(ctx, w, d, values, follows ? earlier : NULL, r);
            float *spare = earlier;
            earlier = values;
            values = spare;
            held = d;
            w->board->done += tl_ok(ctx);
        }
    }
    if (!tl_ok(ctx) && !atomic_exchange(&w->board->failed, true))
        memcpy(w->board->message, ctx->message, sizeof ctx->message);
    tl_ctx_close(ctx);
}

static int default_jobs(tl_ctx *ctx, const work *w)
{
    cpu_set_t cores;
    int count = sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
    int64_t each = (int64_t)(3 * w->data->chunk_bytes + tl_from_files_room(w->dataset)) + (64 << 20),
            fit = (tl_available_bytes(ctx, "") - tl_resident_bytes()) / each;
    return (int)TL_MAX(TL_MIN(count, fit), 1);
}

static void await_jobs(tl_ctx *ctx, const work *w, const pid_t *jobs, int count, size_t total)
{
    double start = tl_clock(), noted = start;
    size_t before = w->board->done;
    for (int j = 0; j < count;) {
        int status = 0;
        if (waitpid(jobs[j], &status, WNOHANG) != 0) {
            if (status != 0 && !atomic_exchange(&w->board->failed, true))
                snprintf(w->board->message, sizeof w->board->message,
                         "a job ended early (%s); if memory ran out, give fewer --jobs",
                         WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "see above");
            j++;
            continue;
        }
        usleep(5000);
        size_t done = w->board->done;
        if (tl_clock() > noted + 5 && done > before) {
            noted = tl_clock();
            tl_note(
                ctx, "written     %zu of %zu dates, %s left", done, total,
                tl_duration_label((noted - start) * (double)(total - done) / (double)(done - before)).text);
        }
    }
}

static void run_jobs(tl_ctx *ctx, const work *w, int count, size_t total)
{
    pid_t *jobs = TL_NEW(ctx, pid_t, (size_t)count), parent = getpid();
    size_t run = TL_MIN(w->dataset->n_dates / (4 * (size_t)count) + 8, 512);
    int started = 0;
    fflush(NULL);
    while (started < count && (jobs[started] = fork()) > 0)
        started++;
    if (started < count && jobs[started] == 0) {
        if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent)
            run_job(w, run);
        _exit(0);
    }
    tl_check(ctx, started > 0, "cannot start a job: %s", strerror(errno));
    await_jobs(ctx, w, jobs, started, total);
    tl_check(ctx, !w->board->failed, "%s%s", w->board->message,
             w->board->done > 0 ? tl_format(ctx, " (%s keeps the dates that are done)", w->folder) : "");
    tl_note(ctx, "written     %zu of %zu dates", w->board->done, total);
}

/* Files also mark a gap by a field that is NaN throughout. Only the first date may lack its sums. */
static void mark_empty_dates(const work *w, row *r, bool *ever)
{
    tl_dataset *dataset = w->dataset;
    size_t left = 0;
    for (size_t d = 0; d < dataset->n_dates; d++) {
        bool present = !dataset->missing[d] && read_row(w, d, r);
        for (size_t f = 0; present && f < dataset->n_fields; f++)
            ever[f] |= r->summaries[f].count > 0;
        left += present;
    }
    for (size_t d = 0; d < dataset->n_dates && left > 1; d++) {
        bool present = !dataset->missing[d] && read_row(w, d, r), empty = false;
        for (size_t f = 0; present && f < dataset->n_fields; f++)
            empty |= ever[f] && r->summaries[f].count == 0 &&
                     !(d == 0 && dataset->direct->columns[f].series->identity.processed);
        dataset->missing[d] |= empty;
        left -= empty;
    }
}

/* In the order of the dates, so that the number of jobs makes no difference. */
static void write_rest(tl_ctx *ctx, const work *w, const int64_t *statistics_end)
{
    tl_dataset *dataset = w->dataset;
    size_t n = dataset->n_fields, last = 0;
    row *r = tl_alloc(ctx, row_bytes(w), 1);
    mark_empty_dates(w, r, TL_NEW(ctx, bool, n));
    tl_running_statistics *totals = TL_NEW(ctx, tl_running_statistics, 2 * n);
    for (size_t d = 0; d < dataset->n_dates; d++) {
        if (dataset->missing[d] ||
            !tl_require(ctx, read_row(w, d, r), "%s has changed; run the command again", w->folder))
            continue;
        bool counts = !statistics_end || dataset->dates[d] <= *statistics_end;
        for (size_t f = 0; f < (d > 0 && !dataset->missing[d - 1] ? 2 * n : n); f++)
            tl_statistics_add(&totals[f], counts ? r->summaries[f]
                                                 : (tl_running_statistics){.nans = r->summaries[f].nans});
        last = counts ? d : last;
    }
    json_object_update_new((json_t *)dataset->attributes,
                           json_pack("{ss ss}", "description",
                                     "Made by tl-dataset create of tlkit " TL_VERSION ".",
                                     "statistics_end_date", tl_date_label(dataset->dates[last]).text));
    tl_dataset_write_rest(ctx, w->folder, dataset, totals, dataset->n_dates > 1 ? totals + n : NULL);
}

static void publish(tl_ctx *ctx, const work *w, const tl_creation *creation)
{
    /* Of jobs that were killed as they wrote. */
    static const char *const leftovers[] = {".*.part", "*/.*.part"};
    for (size_t l = 0; l < TL_COUNT(leftovers); l++) {
        tl_paths found = tl_glob(ctx, w->folder, leftovers[l]);
        for (size_t i = 0; i < found.count; i++)
            remove(found.items[i]);
    }
    tl_draft draft = {creation->output, w->folder, NULL};
    (tl_overwrite_asked(creation->overwrite) ? tl_draft_publish_over : tl_draft_publish)(ctx, &draft);
    if (tl_ok(ctx))
        remove(tl_format(ctx, "%s/.ledger", creation->output));
}

static void release_work(void *object)
{
    work *w = object;
    if (w->ledger >= 0)
        close(w->ledger);
    if (w->board != MAP_FAILED)
        munmap(w->board, sizeof(board));
}

/* NULL after an error. Counts the dates that are done already, and without any starts afresh. */
static work *open_work(tl_ctx *ctx, const tl_creation *creation, tl_dataset *dataset)
{
    const char *folder = tl_format(ctx, "%s/.%s.part", tl_path_parent(ctx, creation->output),
                                   tl_path_name(ctx, creation->output)),
               *ledger = tl_format(ctx, "%s/.ledger", folder);
    tl_make_folder(ctx, folder);
    if (!tl_require(ctx, tl_file_lock(ctx, ledger), "another tl-dataset is writing %s; wait for it",
                    creation->output))
        return NULL;
    work *w = TL_NEW(ctx, work, 1);
    *w = (work){dataset,
                folder,
                tl_dataset_write_data(ctx, folder, dataset),
                open(ledger, O_RDWR | O_CLOEXEC),
                fingerprint_of(ctx, creation, dataset),
                mmap(NULL, sizeof(board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0)};
    tl_own(ctx, w, release_work);
    if (!tl_require(ctx, w->ledger >= 0 && w->board != MAP_FAILED, "cannot write in %s: %s", folder,
                    strerror(errno))) {
        tl_remove_tree(folder);
        return NULL;
    }
    row *r = tl_alloc(ctx, row_bytes(w), 1);
    for (size_t d = 0; d < dataset->n_dates; d++)
        w->board->done += !dataset->missing[d] && is_done(ctx, w, d, r);
    tl_paths stale = w->board->done == 0 ? tl_glob(ctx, folder, "*") : (tl_paths){0};
    for (size_t i = 0; i < stale.count; i++)
        tl_remove_tree(stale.items[i]);
    if (w->board->done == 0) {
        tl_check(ctx, ftruncate(w->ledger, 0) == 0, "cannot write in %s: %s", folder, strerror(errno));
        tl_dataset_write_data(ctx, folder, dataset);
    }
    return tl_ok(ctx) ? w : NULL;
}

static size_t count_present(const tl_dataset *dataset)
{
    size_t count = 0;
    for (size_t d = 0; d < dataset->n_dates; d++)
        count += !dataset->missing[d];
    return count;
}

static void note_plan(tl_ctx *ctx, const work *w, int jobs)
{
    const tl_dataset *dataset = w->dataset;
    tl_note(ctx,
            "dataset     %zu variables, %zu members, %zu points, %zu dates (%zu missing), from %zu files in "
            "%d jobs",
            dataset->n_fields, dataset->n_members, dataset->n_points, dataset->n_dates,
            dataset->n_dates - count_present(dataset), dataset->direct->catalog->n_inputs, jobs);
    for (const tl_field *field = dataset->fields; field < dataset->fields + dataset->n_fields; field++)
        if (field->unstated)
            tl_note(ctx,
                    "warning     the files do not say over which period %s is accumulated, so it is copied "
                    "as it is and "
                    "marked as unknown; say it with --accumulated-over (1h for ERA5, day for ERA5-Land, or "
                    "start)",
                    field->name);
    if (w->board->done > 0)
        tl_note(ctx, "resuming    after %zu dates", w->board->done);
}

static void check_paths(tl_ctx *ctx, const tl_creation *creation)
{
    tl_scope scope = tl_scope_open(ctx);
    for (size_t i = 0; i < creation->n_inputs; i++) {
        tl_check(ctx, !tl_is_anemoi_dataset(ctx, creation->inputs[i]),
                 "%s is an Anemoi dataset already; use it as it is", creation->inputs[i]);
        tl_overwrite_spare(ctx, creation->overwrite, creation->inputs[i]);
    }
    tl_overwrite_check(ctx, creation->overwrite, creation->output, TL_DATASET_KIND);
    tl_scope_close(ctx, scope);
}

json_t *tl_create_dataset(tl_ctx *ctx, const tl_creation *creation)
{
    check_paths(ctx, creation);
    tl_choices choices = creation->choices;
    choices.even = true;
    tl_catalog *catalog =
        tl_catalog_open(ctx, creation->inputs, creation->n_inputs, creation->accumulated_over);
    tl_dataset *dataset = tl_from_files_new(
        ctx, catalog, creation->n_inputs == 1 ? creation->inputs[0] : "the files", &choices);
    if (!tl_require(ctx, !creation->statistics_end || *creation->statistics_end >= dataset->dates[0],
                    "--statistics-end is before the first date, %s", tl_date_label(dataset->dates[0]).text))
        return NULL;
    work *w = open_work(ctx, creation, dataset);
    if (!w)
        return NULL;
    size_t resumed = w->board->done, total = count_present(dataset);
    int jobs = creation->jobs ? creation->jobs : default_jobs(ctx, w);
    jobs = (int)TL_MIN((size_t)jobs, total / 8 + 1);
    note_plan(ctx, w, jobs);
    run_jobs(ctx, w, jobs, total);
    if (tl_ok(ctx))
        write_rest(ctx, w, creation->statistics_end);
    if (tl_ok(ctx))
        publish(ctx, w, creation);
    else if (w->board->done == 0)
        tl_remove_tree(w->folder);
    return !tl_ok(ctx)
               ? NULL
               : tl_json_own(ctx,
                             json_pack("{so* sO sI sI sI sI ss ss ss sI}", "output",
                                       json_string(creation->output), "variables",
                                       tl_json_at(dataset->attributes, "variables"), "points",
                                       (json_int_t)dataset->n_points, "members",
                                       (json_int_t)dataset->n_members, "dates", (json_int_t)dataset->n_dates,
                                       "missing", (json_int_t)(dataset->n_dates - count_present(dataset)),
                                       "first", tl_date_label(dataset->dates[0]).text, "last",
                                       tl_date_label(dataset->dates[dataset->n_dates - 1]).text, "frequency",
                                       tl_duration_label((double)dataset->frequency).text, "resumed",
                                       (json_int_t)resumed));
}
