/* verify.h: nowcasters against radar, beside persistence. docs/nowcast-products.md has the methods. */
#pragma once
#include "nowcast/panels.h"
#include "nowcast/skill.h"
#include "verify/accumulator.h"
#include "verify/forecast/verify.h"

/* Of the request it uses what is not about forecasts alone. Writes the report and the scores, and returns
 * those.
 */
json_t *tl_verify_nowcasters(tl_ctx *ctx, const tl_verification *request, tl_sampling sampling);

/* What its parts share. */
typedef struct {
    int count; /* of checkpoints; persistence is the system after them */
    const tl_nowcaster *nowcasters[TL_MOST_CHECKPOINTS];
    tl_system *systems;
    tl_sampling sampling;
    tl_named thresholds;
    int leads, members;
    size_t n_starts, example;
    tl_origin *origins; /* [start, checkpoint] */
    int blocks, *block_of;
    double *sums; /* [block, system, lead, tl_skill_sums] */
} tl_contest;

/* Opens the checkpoints, and finds the starts that they share. NULL after an error. */
tl_contest *tl_contest_new(tl_ctx *ctx, const tl_verification *request, tl_sampling sampling);

static inline double *tl_contest_sums(const tl_contest *contest, int block, int system, int lead)
{
    return contest->sums + (size_t)((block * (contest->count + 1) + system) * contest->leads + lead - 1) *
                               tl_skill_sums(&contest->thresholds);
}

json_t *tl_contest_json(tl_ctx *ctx, const tl_contest *contest);
/* One number to a row. */
void tl_contest_csv(FILE *out, const json_t *scores);
/* Part of a sentence, on the thresholds that scores are averaged over. */
void tl_say_averaged(FILE *out, const json_t *scores);
/* The first lead, the last, and all together. */
void tl_contest_table(FILE *out, const json_t *scores);
/* One page, which needs no other file. */
void tl_contest_report(tl_ctx *ctx, FILE *out, const tl_contest *contest, const json_t *scores,
                       const tl_panels *example);
