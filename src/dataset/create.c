/* Several processes write the dates of the dataset into a hidden folder. A progress file there records each
 * date that is done, with its statistics, so that an interrupted command can go on. */
#include "dataset/create.h"

#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"
#include "dataset/anemoi_store.h"
#include "dataset/derived/chosen.h"
#include "dataset/open.h"
#include "dataset/views/store_view.h"
#include "dataset/writer.h"
#include "remote/cache.h"
#include "remote/version.h"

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

static const char *const progress_name = ".ledger";

/* In memory that all jobs share. */
typedef struct {
    _Atomic size_t next_date; /* the first that no job has taken */
    _Atomic size_t n_done;
    _Atomic bool failed;
    char message[sizeof((tl_ctx){0}).message]; /* of the first job that has failed */
} shared_state;

/* One date in the progress file. It is written once the date's chunk is on disk. */
typedef struct {
    uint64_t checksum; /* of the statistics, and of the fingerprint */
    /* [field] of the values, and then [field] of their changes since the date before. */
    tl_running_statistics statistics[];
} date_record;

typedef struct {
    tl_dataset *dataset;
    const tl_dataset *files; /* what it reads, which may be itself; NULL for a definition */
    const char *folder;
    const tl_zarr *data;
    int progress;              /* the file's descriptor */
    unsigned long fingerprint; /* of all that the dataset is made from */
    shared_state *shared;
} work;

/* The progress file */

static size_t record_bytes(const work *w)
{
    return sizeof(date_record) + 2 * w->dataset->n_fields * sizeof(tl_running_statistics);
}

static date_record *new_record(tl_ctx *ctx, const work *w)
{
    return tl_alloc(ctx, record_bytes(w), 1);
}

/* One bit is always set, so that a hole in the file is never a valid record. */
static uint64_t checksum_of(const work *w, const date_record *record)
{
    size_t bytes = record_bytes(w) - sizeof(date_record);
    return (uint64_t)1 << 32 | crc32_z(w->fingerprint, (const Bytef *)record->statistics, bytes);
}

/* Returns false if the date has no valid record. */
static bool read_record(const work *w, size_t date, date_record *record)
{
    size_t bytes = record_bytes(w);
    ssize_t found = pread(w->progress, record, bytes, (off_t)(date * bytes));
    return found == (ssize_t)bytes && record->checksum == checksum_of(w, record);
}

static void write_record(tl_ctx *ctx, const work *w, size_t date, date_record *record)
{
    if (!tl_ok(ctx))
        return;
    size_t bytes = record_bytes(w);
    record->checksum = checksum_of(w, record);
    ssize_t written = pwrite(w->progress, record, bytes, (off_t)(date * bytes));
    tl_check(ctx, written == (ssize_t)bytes, "cannot write in %s: %s", w->folder, strerror(errno));
}

static bool is_done(tl_ctx *ctx, const work *w, size_t date)
{
    tl_scope scope = tl_scope_open(ctx);
    bool done = read_record(w, date, new_record(ctx, w)) &&
                tl_path_exists(tl_format(ctx, "%s/%zu.0.0.0", w->data->path, date));
    tl_scope_close(ctx, scope);
    return done;
}

/* It changes with the program's version, the options, the dates, and the name, size or time of any file. */
static unsigned long fingerprint_of(tl_ctx *ctx, const tl_create_options *creation, tl_chosen input)
{
    const tl_dataset *dataset = input.dataset;
    const tl_from_files_options *choices = &creation->choices;
    const char *text =
        tl_format(ctx, "%s %lld %lld %d %d %d %s", TL_VERSION, (long long)creation->accumulated_over,
                  (long long)choices->least_lead, choices->duplicates, choices->nearest, choices->grid_winds,
                  tl_json_text(ctx, dataset->attributes, 0));
    unsigned long crc = crc32_z(0, (const Bytef *)text, strlen(text));
    crc = crc32_z(crc, (const Bytef *)dataset->dates, dataset->n_dates * sizeof *dataset->dates);

    return dataset->definition ? tl_store_view_fingerprint(ctx, dataset, crc)
                               : tl_from_files_fingerprint(input.files, crc);
}

/* One job */

typedef struct {
    float *values, *earlier; /* [field, member, point] of a date, and of the one before it */
    size_t earlier_date;     /* the index of the date that `earlier` holds, or SIZE_MAX */
    char *scratch;
    date_record *record;
} job_buffers;

static bool follows_a_date(const tl_dataset *dataset, size_t date)
{
    return date > 0 && !dataset->missing[date - 1];
}

/* values: [field, member, point] */
static void read_date(tl_ctx *ctx, const work *w, size_t date, float *values, char *scratch)
{
    const tl_dataset *dataset = w->dataset;
    size_t stride = dataset->n_members * dataset->n_points;
    if (dataset != w->files) {
        tl_store_view_read(ctx, dataset, date, values, scratch);
        return;
    }
    for (size_t m = 0; m < dataset->n_members; m++)
        tl_from_files_read(ctx, dataset, (tl_dataset_request){.date = date, .member = m},
                           values + m * dataset->n_points, stride, scratch);
}

static void measure_date(tl_ctx *ctx, const tl_dataset *dataset, size_t date, const job_buffers *job)
{
    size_t count = dataset->n_members * dataset->n_points;
    tl_running_statistics *of_values = job->record->statistics, *of_changes = of_values + dataset->n_fields;
    for (size_t f = 0; tl_ok(ctx) && f < dataset->n_fields; f++) {
        const float *field = job->values + f * count;
        of_values[f] = tl_statistics_of(field, count);
        of_changes[f] = (tl_running_statistics){0};
        if (follows_a_date(dataset, date))
            of_changes[f] = tl_statistics_of_changes(field, job->earlier + f * count, count);

        tl_check(ctx, isfinite(of_values[f].minimum + of_values[f].maximum),
                 "the files have an infinite %s at %s; repair it, or leave out the date",
                 dataset->fields[f].name, tl_date_label(dataset->dates[date]).text);
    }
}

static void copy_date(tl_ctx *ctx, const work *w, size_t date, job_buffers *job)
{
    const tl_dataset *dataset = w->dataset;
    if (follows_a_date(dataset, date) && job->earlier_date != date - 1)
        read_date(ctx, w, date - 1, job->earlier, job->scratch);
    read_date(ctx, w, date, job->values, job->scratch);
    measure_date(ctx, dataset, date, job);

    tl_zarr_write_chunk(ctx, w->data, date, job->values);
    write_record(ctx, w, date, job->record);
    if (tl_ok(ctx))
        w->shared->n_done++;

    float *spare = job->earlier;
    job->earlier = job->values;
    job->earlier_date = date;
    job->values = spare;
}

/* Only the first job that fails leaves its message. */
static void report_failure(const work *w, const char *message)
{
    if (!atomic_exchange(&w->shared->failed, true))
        snprintf(w->shared->message, sizeof w->shared->message, "%.*s", (int)sizeof w->shared->message - 1,
                 message);
}

/* A job takes runs of dates, so that it has each date's predecessor and the chunks of the files that they
 * share. */
static void run_job(const work *w, size_t run_length)
{
    tl_ctx context = {0}, *ctx = &context;
    const tl_dataset *dataset = w->dataset;
    job_buffers job = {.values = tl_alloc(ctx, w->data->chunk_bytes, 1),
                       .earlier = tl_alloc(ctx, w->data->chunk_bytes, 1),
                       .earlier_date = SIZE_MAX,
                       .scratch = TL_NEW(ctx, char, tl_dataset_scratch_bytes(dataset)),
                       .record = new_record(ctx, w)};

    while (tl_ok(ctx)) {
        size_t first = atomic_fetch_add(&w->shared->next_date, run_length);
        if (first >= dataset->n_dates)
            break;
        size_t end = TL_MIN(first + run_length, dataset->n_dates);
        for (size_t d = first, ahead = first; tl_ok(ctx) && !w->shared->failed && d < end; d++) {
            if (dataset->missing[d] || is_done(ctx, w, d))
                continue;
            for (ahead = TL_MAX(ahead, d); ahead < TL_MIN(d + TL_DATES_AHEAD, end); ahead++)
                for (size_t m = 0; m < dataset->n_members; m++)
                    tl_dataset_ahead(dataset, (tl_dataset_request){.date = ahead, .member = m});
            copy_date(ctx, w, d, &job);
        }
    }

    if (!tl_ok(ctx))
        report_failure(w, ctx->message);
    tl_ctx_close(ctx);
}

/* All jobs */

static size_t count_present(const tl_dataset *dataset)
{
    size_t count = 0;
    for (size_t d = 0; d < dataset->n_dates; d++)
        count += !dataset->missing[d];
    return count;
}

/* As many as cores and memory allow. A job holds two dates and a compressed one. */
static int affordable_jobs(tl_ctx *ctx, const work *w)
{
    const int64_t allowance = 64 << 20;
    cpu_set_t allowed;
    int cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;

    int64_t each = (int64_t)(3 * w->data->chunk_bytes + tl_dataset_scratch_bytes(w->dataset)) + allowance;
    int64_t fit = (tl_available_bytes(ctx, "") - tl_resident_bytes()) / each;
    return (int)TL_MAX(TL_MIN(cores, fit), 1);
}

/* Returns the process, or -1. A job ends when its parent does. */
static pid_t start_job(const work *w, size_t run_length)
{
    pid_t parent = getpid();
    pid_t job = fork();
    if (job != 0)
        return job;

    if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent)
        run_job(w, run_length);
    _exit(0);
}

typedef struct {
    double started, noted; /* by tl_clock */
    size_t done_before, total;
} progress;

/* At most every five seconds. */
static void note_progress(tl_ctx *ctx, progress *p, size_t done)
{
    if (tl_clock() <= p->noted + 5 || done <= p->done_before)
        return;
    p->noted = tl_clock();
    double left = (p->noted - p->started) * (double)(p->total - done) / (double)(done - p->done_before);
    tl_note(ctx, "written     %zu of %zu dates, %s left", done, p->total, tl_duration_label(left).text);
}

static void await_job(tl_ctx *ctx, const work *w, pid_t job, progress *p)
{
    int status = 0;
    while (waitpid(job, &status, WNOHANG) == 0) {
        usleep(5000);
        note_progress(ctx, p, w->shared->n_done);
    }

    if (status != 0) {
        const char *cause = WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "see above";
        report_failure(w,
                       tl_format(ctx, "a job ended early (%s); if memory ran out, give fewer --jobs", cause));
    }
}

/* A job reads the date before each of its runs once more, so runs are long unless that would leave a job
 * without any. */
static size_t run_length_for(size_t n_dates, size_t jobs)
{
    size_t even_share = (n_dates + jobs - 1) / jobs;
    return TL_MIN(TL_MIN(n_dates / (4 * jobs) + 8, even_share), 512);
}

static void run_jobs(tl_ctx *ctx, const work *w, int count)
{
    double now = tl_clock();
    progress p = {
        .started = now, .noted = now, .done_before = w->shared->n_done, .total = count_present(w->dataset)};
    size_t run_length = run_length_for(w->dataset->n_dates, (size_t)count);

    fflush(NULL);
    pid_t *jobs = TL_NEW(ctx, pid_t, (size_t)count);
    int n_started = 0;
    while (n_started < count) {
        jobs[n_started] = start_job(w, run_length);
        if (jobs[n_started] < 0)
            break;
        n_started++;
    }
    tl_check(ctx, n_started > 0, "cannot start a job: %s", strerror(errno));

    for (int j = 0; j < n_started; j++)
        await_job(ctx, w, jobs[j], &p);
    if (tl_version_any())
        tl_cache_settle(ctx);
    tl_check(ctx, !w->shared->failed, "%s%s", w->shared->message,
             w->shared->n_done > 0 ? tl_format(ctx, " (%s keeps the dates that are done)", w->folder) : "");
    tl_note(ctx, "written     %zu of %zu dates", w->shared->n_done, p.total);
}

/* Finishing */

/* Whether a field that has values on other dates is all NaN on this one. The first date may lack its sums. */
static bool has_empty_field(const tl_dataset *dataset, size_t date, const date_record *record,
                            const bool *has_values)
{

    for (size_t f = 0; f < dataset->n_fields; f++) {
        if (!has_values[f] || record->statistics[f].count > 0)
            continue;
        const tl_field *field = &dataset->fields[f];
        bool covers_a_period = field->period_unknown || field->meaning.process != TL_SUM ||
                               tl_meaning_has_period(field->name, field->meaning);
        if (date > 0 || !covers_a_period)
            return true;
    }
    return false;
}

/* Files may also mark a gap by a field that is all NaN. One date always stays. */
static void mark_empty_dates(tl_ctx *ctx, const work *w)
{
    tl_dataset *dataset = w->dataset;
    date_record *record = new_record(ctx, w);
    bool *has_values = TL_NEW(ctx, bool, dataset->n_fields);
    size_t n_left = 0;
    for (size_t d = 0; d < dataset->n_dates; d++) {
        if (dataset->missing[d] || !read_record(w, d, record))
            continue;
        for (size_t f = 0; f < dataset->n_fields; f++)
            has_values[f] |= record->statistics[f].count > 0;
        n_left++;
    }

    for (size_t d = 0; d < dataset->n_dates && n_left > 1; d++) {
        if (!dataset->missing[d] && read_record(w, d, record) &&
            has_empty_field(dataset, d, record, has_values)) {
            dataset->missing[d] = true;
            n_left--;
        }
    }
}

/* The statistics are added in the order of the dates, so that the number of jobs makes no difference. */
static void write_metadata(tl_ctx *ctx, const work *w, const int64_t *statistics_end)
{
    tl_dataset *dataset = w->dataset;
    size_t n_fields = dataset->n_fields, last_counted = 0;
    date_record *record = new_record(ctx, w);
    tl_running_statistics *totals = TL_NEW(ctx, tl_running_statistics, 2 * n_fields);
    for (size_t d = 0; d < dataset->n_dates; d++) {
        if (dataset->missing[d])
            continue;
        if (!tl_require(ctx, read_record(w, d, record), "%s has changed; run the command again", w->folder))
            return;

        /* Later dates still tell which variables have NaN. */
        bool counts = !statistics_end || dataset->dates[d] <= *statistics_end;
        size_t n_entries = follows_a_date(dataset, d) ? 2 * n_fields : n_fields;
        for (size_t i = 0; i < n_entries; i++) {
            tl_running_statistics own = record->statistics[i];
            tl_statistics_add(&totals[i], counts ? own : (tl_running_statistics){.nans = own.nans});
        }
        if (counts)
            last_counted = d;
    }

    json_t *attributes = (json_t *)dataset->attributes;
    json_object_set_new(attributes, "description",
                        json_string("Made by tl-dataset create of tlkit " TL_VERSION "."));
    json_object_set_new(attributes, "statistics_end_date",
                        json_string(tl_date_label(dataset->dates[last_counted]).text));
    if (dataset->definition && !statistics_end)
        tl_store_view_keep_statistics(ctx, dataset, totals, totals + n_fields);
    const tl_running_statistics *changes = dataset->n_dates > 1 ? totals + n_fields : NULL;
    tl_writer_write_metadata(ctx, w->folder, dataset, totals, changes);
}

static void publish(tl_ctx *ctx, const work *w, const tl_create_options *creation)
{
    /* Jobs that were killed as they wrote have left these. */
    static const char *const leftovers[] = {".*.part", "*/.*.part"};
    for (size_t l = 0; l < TL_COUNT(leftovers); l++) {
        tl_paths found = tl_path_glob(ctx, w->folder, leftovers[l]);
        for (size_t i = 0; i < found.count; i++)
            remove(found.items[i]);
    }

    tl_draft draft = {.path = creation->output, .temporary = w->folder};
    if (tl_overwrite_asked(creation->overwrite))
        tl_draft_publish_over(ctx, &draft);
    else
        tl_draft_publish(ctx, &draft);
    if (tl_ok(ctx))
        remove(tl_format(ctx, "%s/%s", creation->output, progress_name));
}

/* Starting */

static void release_work(void *object)
{
    work *w = object;
    if (w->progress >= 0)
        close(w->progress);
    if (w->shared != MAP_FAILED)
        munmap(w->shared, sizeof(shared_state));
}

/* Removes whatever an earlier command with other files or options has left. */
static void start_afresh(tl_ctx *ctx, const work *w)
{
    tl_paths stale = tl_path_glob(ctx, w->folder, "*");
    for (size_t i = 0; i < stale.count; i++)
        tl_remove_tree(stale.items[i]);
    tl_check(ctx, ftruncate(w->progress, 0) == 0, "cannot write in %s: %s", w->folder, strerror(errno));
    tl_writer_create_array(ctx, w->folder, w->dataset);
}

/* Locks the hidden folder, and counts the dates that are done already. Returns NULL after an error. */
static work *open_work(tl_ctx *ctx, const tl_create_options *creation, tl_chosen input)
{
    tl_dataset *dataset = input.dataset;
    const char *folder = tl_format(ctx, "%s/.%s.part", tl_path_parent(ctx, creation->output),
                                   tl_path_name(ctx, creation->output));
    const char *progress_path = tl_format(ctx, "%s/%s", folder, progress_name);
    tl_path_make_folder(ctx, folder);
    if (!tl_require(ctx, tl_file_lock(ctx, progress_path), "another tl-dataset is writing %s; wait for it",
                    creation->output))
        return NULL;

    work *w = TL_NEW(ctx, work, 1);
    *w = (work){.dataset = dataset,
                .files = input.files,
                .folder = folder,
                .fingerprint = fingerprint_of(ctx, creation, input)};
    w->data = tl_writer_create_array(ctx, folder, dataset);
    w->progress = open(progress_path, O_RDWR | O_CLOEXEC);
    w->shared = mmap(NULL, sizeof(shared_state), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    tl_own(ctx, w, release_work);
    if (!tl_require(ctx, w->progress >= 0 && w->shared != MAP_FAILED, "cannot write in %s: %s", folder,
                    strerror(errno))) {
        tl_remove_tree(folder);
        return NULL;
    }

    for (size_t d = 0; d < dataset->n_dates; d++)
        if (!dataset->missing[d] && is_done(ctx, w, d))
            w->shared->n_done++;
    if (w->shared->n_done == 0)
        start_afresh(ctx, w);
    return tl_ok(ctx) ? w : NULL;
}

static void note_plan(tl_ctx *ctx, const work *w, int jobs)
{
    const tl_dataset *dataset = w->dataset;
    const char *source = dataset->definition
                             ? "a definition"
                             : tl_format(ctx, "%zu files", tl_from_files_of(w->files)->catalog->n_inputs);
    tl_note(ctx,
            "dataset     %zu variables, %zu members, %zu points, %zu dates (%zu missing), from %s in %d jobs",
            dataset->n_fields, dataset->n_members, dataset->n_points, dataset->n_dates,
            dataset->n_dates - count_present(dataset), source, jobs);

    for (const tl_field *field = dataset->fields; field < dataset->fields + dataset->n_fields; field++)
        if (field->period_unknown && !dataset->definition)
            tl_note(ctx,
                    "warning     the files do not say over which period %s is accumulated, so it is copied "
                    "as it is and marked as unknown; say it with --accumulated-over (1h for ERA5, day for "
                    "ERA5-Land, or start)",
                    field->name);

    if (w->shared->n_done > 0)
        tl_note(ctx, "resuming    after %zu dates", w->shared->n_done);
}

static void check_paths(tl_ctx *ctx, const tl_create_options *creation)
{
    tl_scope scope = tl_scope_open(ctx);
    for (size_t i = 0; i < creation->n_inputs; i++) {
        const char *input = creation->inputs[i];
        tl_check(ctx, !tl_anemoi_store_recognises(ctx, tl_dataset_find(ctx, input)),
                 "%s is an Anemoi dataset already; use it as it is", input);
        tl_check(ctx, creation->n_inputs == 1 || !tl_dataset_is_defined(ctx, input),
                 "%.200s is a definition, which must be the only input; join or concat the others in it",
                 input);
        tl_dataset_protect(ctx, creation->overwrite, input);
    }
    tl_overwrite_check(ctx, creation->overwrite, creation->output, TL_DATASET_KIND);
    tl_scope_close(ctx, scope);
}

static tl_chosen open_files(tl_ctx *ctx, const tl_create_options *creation)
{
    tl_from_files_options choices = creation->choices;
    choices.even = true;
    tl_catalog *catalog =
        tl_catalog_open(ctx, creation->inputs, creation->n_inputs, creation->accumulated_over);
    const char *name = creation->n_inputs == 1 ? creation->inputs[0] : "the files";
    return tl_chosen_new(ctx, catalog, name, choices);
}

/* The result has no dataset after an error. */
static tl_chosen open_inputs(tl_ctx *ctx, const tl_create_options *creation)
{
    const char *first = creation->inputs[0];
    tl_chosen input = tl_dataset_is_defined(ctx, first)
                          ? (tl_chosen){.dataset = tl_store_view_of(ctx, tl_dataset_open(ctx, first))}
                          : open_files(ctx, creation);
    tl_check(ctx, !creation->statistics_end || *creation->statistics_end >= input.dataset->dates[0],
             "--statistics-end is before the first date, %s", tl_date_label(input.dataset->dates[0]).text);
    return tl_ok(ctx) ? input : (tl_chosen){0};
}

static json_t *report_of(tl_ctx *ctx, const char *output, const tl_dataset *dataset, size_t resumed)
{
    size_t n_missing = dataset->n_dates - count_present(dataset);
    tl_label first = tl_date_label(dataset->dates[0]),
             last = tl_date_label(dataset->dates[dataset->n_dates - 1]);

    json_t *report = tl_json_own(ctx, json_object());
    json_object_set_new(report, "output", json_string(output)); /* left out if it is not UTF-8 */
    json_object_set(report, "variables", tl_json_at(dataset->attributes, "variables"));
    json_object_set_new(report, "points", json_integer((json_int_t)dataset->n_points));
    json_object_set_new(report, "members", json_integer((json_int_t)dataset->n_members));
    json_object_set_new(report, "dates", json_integer((json_int_t)dataset->n_dates));
    json_object_set_new(report, "missing", json_integer((json_int_t)n_missing));
    json_object_set_new(report, "first", json_string(first.text));
    json_object_set_new(report, "last", json_string(last.text));
    json_object_set_new(report, "frequency", json_string(tl_duration_label((double)dataset->frequency).text));
    json_object_set_new(report, "resumed", json_integer((json_int_t)resumed));
    return report;
}

json_t *tl_create_dataset(tl_ctx *ctx, const tl_create_options *creation)
{
    check_paths(ctx, creation);
    tl_chosen input = open_inputs(ctx, creation);
    tl_dataset *dataset = input.dataset;
    const work *w = dataset ? open_work(ctx, creation, input) : NULL;
    if (!w)
        return NULL;

    /* A job is worth starting for about eight dates, or for two large ones. */
    size_t dates_of_a_job = w->data->chunk_bytes < 16 << 20 ? 8 : 2;
    size_t resumed = w->shared->n_done;
    int wanted = creation->jobs ? creation->jobs : affordable_jobs(ctx, w);
    int jobs = (int)TL_MIN((size_t)wanted, count_present(dataset) / dates_of_a_job + 1);
    note_plan(ctx, w, jobs);
    run_jobs(ctx, w, jobs);

    if (tl_ok(ctx)) {
        if (!dataset->definition)
            mark_empty_dates(ctx, w);
        write_metadata(ctx, w, creation->statistics_end);
    }
    if (tl_ok(ctx))
        publish(ctx, w, creation);
    else if (w->shared->n_done == 0)
        tl_remove_tree(w->folder);
    return tl_ok(ctx) ? report_of(ctx, creation->output, dataset, resumed) : NULL;
}
