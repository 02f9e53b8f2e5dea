#include "nowcast/training/frame_ledger.h"

#include "base/lists.h"

#include "nowcast/radar/files.h"
#include "parallel/comm.h"

#include <inttypes.h>
#include <stdlib.h>
#include <zlib.h>

/* A checkpoint keeps the checksums of so many frames, evenly spread. */
enum { MOST_STORED = 1 << 16 };
/* A resumed run first reads so many pixels again, in at least so many frames. */
enum { AUDITED_PIXELS = 1 << 24, FEWEST_AUDITED = 8 };

/* A name of a frame that holds when the data grows. */
typedef struct {
    int64_t time;
    size_t twin; /* counts the frames of that time, since SEVIR has several places at one time */
    size_t frame;
} frame_name;

struct tl_frame_ledger {
    const tl_nowcast_domain *domain;
    frame_name *names;   /* of all frames, in order */
    uint32_t *checksums; /* [frame] */
    size_t *position;    /* [frame]: in `known`, plus one; 0 if it has not been read */
    size_t *known;       /* frames, as they were first read */
    size_t n_known;
    size_t n_settled; /* the first so many of those are known to all ranks */

    /* A witness is a settled frame, plus one; 0 stands for none. One with echo is preferred, since frames
     * without any are alike in most data, and cannot show that it has changed. */
    bool *has_echo;        /* [frame], as far as this rank has read it */
    size_t *file_witness;  /* [file] */
    size_t latest_witness; /* of any file */
};

static int compare_names(const void *one, const void *other)
{
    const frame_name *a = one, *b = other;
    return a->time != b->time ? TL_COMPARE(a->time, b->time) : TL_COMPARE(a->twin, b->twin);
}

tl_frame_ledger *tl_frame_ledger_new(tl_ctx *ctx, const tl_nowcast_domain *domain)
{
    size_t count = domain->radar->n_frames;
    frame_name *names = TL_NEW(ctx, frame_name, count);
    for (size_t f = 0; f < count; f++)
        names[f] = (frame_name){.time = domain->radar->times[f], .twin = f, .frame = f};
    qsort(names, count, sizeof *names, compare_names);
    for (size_t i = 0; i < count; i++)
        names[i].twin = i > 0 && names[i].time == names[i - 1].time ? names[i - 1].twin + 1 : 0;

    tl_frame_ledger *ledger = TL_NEW(ctx, tl_frame_ledger, 1);
    *ledger = (tl_frame_ledger){.domain = domain,
                                .names = names,
                                .checksums = TL_NEW(ctx, uint32_t, count),
                                .position = TL_NEW(ctx, size_t, count),
                                .known = TL_NEW(ctx, size_t, count),
                                .has_echo = TL_NEW(ctx, bool, count),
                                .file_witness = TL_NEW(ctx, size_t, domain->radar->files->n_paths)};
    return ledger;
}

static size_t pixels_of(const tl_frame_ledger *ledger)
{
    return (size_t)ledger->domain->rows * (size_t)ledger->domain->columns;
}

static void refuse_other_data(tl_ctx *ctx, const tl_frame_ledger *ledger, const char *difference,
                              int64_t time)
{
    tl_fail(ctx,
            "%s is not the data that the run began with: it has %s %s; restore the data and use tl-train "
            "--resume, or go on with this data in a new run, with tl-fork",
            ledger->domain->radar->path, difference, tl_date_label(time).text);
}

static void enter(tl_ctx *ctx, tl_frame_ledger *ledger, size_t frame, uint32_t checksum)
{
    if (ledger->position[frame] == 0) {
        ledger->checksums[frame] = checksum;
        ledger->known[ledger->n_known++] = frame;
        ledger->position[frame] = ledger->n_known;
    } else if (ledger->checksums[frame] != checksum) {
        refuse_other_data(ctx, ledger, "other values at", ledger->domain->radar->times[frame]);
    }
}

static uint32_t file_of(const tl_frame_ledger *ledger, size_t frame)
{
    return ledger->domain->radar->files->frames[frame].file;
}

static void prefer(const tl_frame_ledger *ledger, size_t *witness, size_t frame)
{
    if (*witness == 0 || ledger->has_echo[frame])
        *witness = frame + 1;
}

static void offer_as_witness(tl_frame_ledger *ledger, size_t frame)
{
    if (ledger->position[frame] > ledger->n_settled)
        return;
    prefer(ledger, &ledger->file_witness[file_of(ledger, frame)], frame);
    prefer(ledger, &ledger->latest_witness, frame);
}

void tl_frame_ledger_check(tl_ctx *ctx, tl_frame_ledger *ledger, size_t frame, const float *values)
{
    if (!tl_ok(ctx))
        return;

    enter(ctx, ledger, frame,
          (uint32_t)crc32_z(0, (const Bytef *)values, pixels_of(ledger) * sizeof *values));
    for (size_t i = 0; !ledger->has_echo[frame] && i < pixels_of(ledger); i++)
        ledger->has_echo[frame] = values[i] > 0;
    offer_as_witness(ledger, frame);
}

static void read_again(tl_ctx *ctx, tl_frame_ledger *ledger, size_t frame)
{
    tl_scope scope = tl_scope_open(ctx);
    float *values = TL_NEW(ctx, float, pixels_of(ledger));
    tl_radar_read(ctx, ledger->domain->radar, frame, ledger->domain->pooling, values);
    tl_frame_ledger_check(ctx, ledger, frame, values);
    tl_scope_close(ctx, scope);
}

static void share_new_checksums(tl_ctx *ctx, tl_frame_ledger *ledger)
{
    enum { FRAME_PLUS_ONE, CHECKSUM, NUMBERS };
    tl_comm comm = tl_comm_own();
    size_t own = ledger->n_known - ledger->n_settled, most = (size_t)tl_comm_max(ctx, (double)own);
    if (comm.size == 1 || most == 0 || !tl_ok(ctx))
        return;

    tl_scope scope = tl_scope_open(ctx);
    size_t count = most * (size_t)comm.size;
    double (*rows)[NUMBERS] = tl_alloc(ctx, count, sizeof *rows);
    for (size_t i = 0; i < own; i++) {
        size_t frame = ledger->known[ledger->n_settled + i];
        double *row = rows[(size_t)comm.rank * most + i];
        row[FRAME_PLUS_ONE] = (double)frame + 1;
        row[CHECKSUM] = ledger->checksums[frame];
    }

    tl_comm_sum(ctx, *rows, count * NUMBERS);
    for (size_t i = 0; tl_ok(ctx) && i < count; i++) {
        size_t number = (size_t)rows[i][FRAME_PLUS_ONE];
        tl_check(ctx, number <= ledger->domain->radar->n_frames,
                 "the ranks find different frames in %s; give all the same files",
                 ledger->domain->radar->path);
        if (number > 0 && tl_ok(ctx))
            enter(ctx, ledger, number - 1, (uint32_t)rows[i][CHECKSUM]);
    }
    tl_scope_close(ctx, scope);
}

/* Reads again a witness of each file that the new frames are from. Files without one share the latest. */
static void hear_witnesses(tl_ctx *ctx, tl_frame_ledger *ledger)
{
    size_t of_any_file = ledger->latest_witness, heard = 0;
    bool any_lacks_one = false;
    for (size_t i = ledger->n_settled; tl_ok(ctx) && i < ledger->n_known; i++) {
        size_t witness = ledger->file_witness[file_of(ledger, ledger->known[i])];
        any_lacks_one |= witness == 0;
        if (witness > 0 && witness != heard) {
            read_again(ctx, ledger, witness - 1);
            heard = witness;
        }
    }
    if (any_lacks_one && of_any_file > 0)
        read_again(ctx, ledger, of_any_file - 1);
}

void tl_frame_ledger_settle(tl_ctx *ctx, tl_frame_ledger *ledger)
{
    hear_witnesses(ctx, ledger);
    share_new_checksums(ctx, ledger);
    while (tl_ok(ctx) && ledger->n_settled < ledger->n_known) {
        ledger->n_settled++;
        offer_as_witness(ledger, ledger->known[ledger->n_settled - 1]);
    }
}

/* One text with a word for each frame: "time:twin:checksum", the last in hexadecimal. */
json_t *tl_frame_ledger_json(const tl_frame_ledger *ledger)
{
    char *text = NULL;
    size_t size = 0, stride = 1 + ledger->n_settled / MOST_STORED, settled = 0;
    FILE *stream = open_memstream(&text, &size);
    if (!stream)
        return NULL;
    for (size_t i = 0; i < ledger->domain->radar->n_frames; i++) {
        frame_name name = ledger->names[i];
        size_t position = ledger->position[name.frame];
        if (position == 0 || position > ledger->n_settled)
            continue;
        if (settled % stride == 0)
            fprintf(stream, "%" PRId64 ":%zu:%" PRIx32 " ", name.time, name.twin,
                    ledger->checksums[name.frame]);
        settled++;
    }
    fclose(stream);

    json_t *json = json_stringn(text, size);
    free(text);
    return json;
}

static void enter_word(tl_ctx *ctx, tl_frame_ledger *ledger, const char *word)
{
    char *rest;
    frame_name wanted = {.time = TL_MAX(TL_MIN(strtoll(word, &rest, 10), INT64_MAX / 4), INT64_MIN / 4)};
    wanted.twin = strtoull(rest + (*rest != '\0'), &rest, 10);
    uint32_t checksum = (uint32_t)strtoul(rest + (*rest != '\0'), NULL, 16);

    const frame_name *found =
        bsearch(&wanted, ledger->names, ledger->domain->radar->n_frames, sizeof wanted, compare_names);
    if (found)
        enter(ctx, ledger, found->frame, checksum);
    else
        refuse_other_data(ctx, ledger, "no frame at", wanted.time);
}

void tl_frame_ledger_restore(tl_ctx *ctx, tl_frame_ledger *ledger, const json_t *stored)
{
    tl_scope scope = tl_scope_open(ctx);
    tl_words words = tl_split(ctx, json_string_value(stored), " ");
    for (size_t w = 0; tl_ok(ctx) && w < words.count; w++)
        enter_word(ctx, ledger, words.items[w]);
    tl_scope_close(ctx, scope);
    ledger->n_settled = ledger->n_known;

    const tl_radar *radar = ledger->domain->radar;
    size_t affordable = AUDITED_PIXELS / ((size_t)radar->rows * (size_t)radar->columns);
    size_t count = TL_MIN(ledger->n_known, TL_MAX(affordable, FEWEST_AUDITED));
    for (size_t i = 0; tl_ok(ctx) && i < count; i++)
        read_again(ctx, ledger, ledger->known[(2 * i + 1) * ledger->n_known / (2 * count)]);
}
