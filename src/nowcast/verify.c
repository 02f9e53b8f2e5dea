#include "nowcast/verify.h"

#include "base/text.h"
#include "base/threads.h"
#include "nowcast/options.h"
#include "parallel/comm.h"
#include "recipe/input_files.h"

enum { SHOWN_MEMBERS = 2 };

/* Scores one start after another. */
typedef struct {
    const tl_contest *contest;
    size_t pixels, size;   /* of a frame, and of all leads */
    float *members, *mean; /* [member, lead, pixel] and [lead, pixel] */
    const float *truth;    /* [lead, pixel], masked wherever the latest frame is too */
    int block, system;
    const float *latest; /* which is persistence */
} judge;

static void take_member(tl_ctx *ctx, int member, const float *frames, void *payload)
{
    const judge *j = payload;
    bool finite = true;
    for (size_t i = 0; i < j->size; i++)
        finite &= isfinite(frames[i]) || isnan(j->truth[i]);
    tl_check(ctx, finite, "member %d is not finite; have the weights diverged?", member);
    memcpy(j->members + (size_t)member * j->size, frames, j->size * sizeof *frames);
}

static void score_leads(void *payload, int64_t begin, int64_t end)
{
    const judge *j = payload;
    const tl_contest *contest = j->contest;
    const tl_nowcast_domain *coverage = &contest->nowcasters[0]->coverage;
    for (int64_t lead = begin; lead < end; lead++) {
        size_t at = (size_t)lead * j->pixels;
        tl_frame_case c = {coverage->rows, coverage->columns, 1, j->latest, 0, j->latest, j->truth + at};
        if (j->system < contest->count) {
            c = (tl_frame_case){c.rows,  c.columns,    contest->members, j->members + at,
                                j->size, j->mean + at, c.truth};
            for (size_t i = at; i < at + j->pixels; i++) {
                double sum = 0;
                for (size_t m = 0; m < (size_t)c.members; m++)
                    sum += j->members[m * j->size + i];
                j->mean[i] = (float)(sum / c.members);
            }
        }
        tl_skill_add(&c, &contest->thresholds, tl_contest_sums(contest, j->block, j->system, (int)lead + 1));
    }
}

static void sample(tl_ctx *ctx, judge *j, tl_origin origin)
{
    const tl_nowcaster *nowcaster = origin.holdings.nowcaster;
    tl_scope scope = tl_scope_labelled(ctx, nowcaster->path);
    const float *context = tl_origin_read(ctx, origin, 1 - nowcaster->context, nowcaster->context),
                *latest = context + (size_t)(nowcaster->context - 1) * j->pixels;
    tl_check(ctx, memcmp((const char *)latest, (const char *)j->latest, j->pixels * sizeof *latest) == 0,
             "it reads the data otherwise than %s does; give both the same settings of domains.%s",
             j->contest->nowcasters[0]->path, nowcaster->coverage.name);
    tl_sampling sampling = j->contest->sampling;
    sampling.seed = tl_origin_seed(origin, sampling.seed);
    tl_nowcast_members(ctx, nowcaster, &sampling, context, 0, j->contest->members, take_member, j);
    tl_scope_close(ctx, scope);
}

static void show(tl_ctx *ctx, const judge *j, tl_panels *sheet, const char *what, const float *frames)
{
    tl_panels_add(sheet, tl_format(ctx, "%s: %s", j->contest->systems[j->system].name, what),
                  memcpy(TL_NEW(ctx, float, j->size), frames, j->size * sizeof *frames));
}

/* `sheet` is NULL but for the example. */
static void score_start(tl_ctx *ctx, judge *j, size_t start, tl_panels *sheet)
{
    const tl_contest *contest = j->contest;
    const tl_origin *origins = contest->origins + start * (size_t)contest->count;
    float *truth = tl_origin_read(ctx, *origins, 1, contest->leads);
    j->latest = tl_origin_read(ctx, *origins, 0, 1);
    j->truth = truth;
    j->block = contest->block_of[start];
    for (size_t i = 0; i < j->size; i++)
        truth[i] = isnan(j->latest[i % j->pixels]) ? NAN : truth[i];
    if (sheet)
        tl_panels_add(sheet, "truth", truth);
    if (tl_is_blank(truth, j->size))
        return;
    for (j->system = 0; tl_ok(ctx) && j->system <= contest->count; j->system++) {
        if (j->system < contest->count)
            sample(ctx, j, origins[j->system]);
        tl_parallel_for(ctx, contest->leads, 1, score_leads, j);
        if (!sheet || j->system == contest->count)
            continue;
        for (int m = 0; m < TL_MIN(contest->members, SHOWN_MEMBERS); m++)
            show(ctx, j, sheet, tl_format(ctx, "member %d", m), j->members + (size_t)m * j->size);
        if (contest->members > 1)
            show(ctx, j, sheet, "mean", j->mean);
    }
}

/* The ranks take turns, in such a way that rank 0 has the example. */
static void score_starts(tl_ctx *ctx, const tl_contest *contest, tl_panels *sheet)
{
    size_t pixels = tl_pixels(contest->nowcasters[0]), size = (size_t)contest->leads * pixels,
           ranks = (size_t)tl_comm_own().size;
    judge j = {contest, pixels, size, TL_NEW(ctx, float, (size_t)contest->members * size),
               .mean = TL_NEW(ctx, float, size)};
    double began = tl_clock(), noted = began;
    for (size_t s = (contest->example + (size_t)tl_comm_own().rank) % ranks;
         tl_ok(ctx) && s < contest->n_starts; s += ranks) {
        tl_scope scope = tl_scope_open(ctx);
        score_start(ctx, &j, s, s == contest->example ? sheet : NULL);
        (s == contest->example ? tl_scope_merge : tl_scope_close)(ctx, scope);
        if (s + ranks < contest->n_starts && tl_clock() < noted + 10)
            continue;
        noted = tl_clock();
        tl_note(ctx, "verified    %zu/%zu starts in %s", TL_MIN(s + ranks, contest->n_starts),
                contest->n_starts, tl_duration_label(noted - began).text);
    }
    tl_comm_sum(ctx, contest->sums,
                (size_t)(tl_contest_sums(contest, contest->blocks, 0, 1) - contest->sums));
}

json_t *tl_verify_nowcasters(tl_ctx *ctx, const tl_verification *request, tl_sampling sampling)
{
    const tl_contest *contest = tl_contest_new(ctx, request, sampling);
    if (!contest)
        return NULL;
    tl_comm_compare(ctx, contest->block_of, contest->n_starts * sizeof *contest->block_of, "starts");
    tl_draft *drafts[TL_RESULTS] = {0};
    for (int c = 0; c < contest->count; c++)
        tl_recipe_protect_inputs(ctx, request->overwrite, contest->nowcasters[c]->recipe);
    if (tl_comm_is_root())
        tl_open_results(ctx, request->output, request->overwrite, drafts);
    tl_origin example = contest->origins[contest->example * (size_t)contest->count];
    int context = contest->nowcasters[0]->context;
    tl_panels sheet = {example,
                       tl_format(ctx, "%s sampler with %d steps", tl_sampler_name(&sampling), sampling.steps),
                       tl_origin_read(ctx, example, 1 - context, context), .leads = contest->leads};
    score_starts(ctx, contest, &sheet);
    json_t *scores = tl_ok(ctx) && drafts[TL_REPORT] ? tl_contest_json(ctx, contest) : NULL;
    if (!scores)
        return NULL;
    tl_contest_csv(drafts[TL_CSV]->stream, scores);
    tl_contest_report(ctx, drafts[TL_REPORT]->stream, contest, scores, &sheet);
    tl_publish_results(ctx, drafts, scores);
    return tl_ok(ctx) ? scores : NULL;
}
