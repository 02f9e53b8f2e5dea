#include "verify/forecast/schedule.h"

#include "base/lists.h"
#include "forecast/init_times.h"
#include "forecast/outputs.h"
#include "verify/forecast/truth.h"

#include <stdlib.h>

enum { USUAL_LEADS = 4, MOST_LEADS = 1000 };

static int64_t common_divisor(int64_t a, int64_t b)
{
    return b == 0 ? a : common_divisor(b, a % b);
}

/* Those of the checkpoints, in seconds. Both are 1 without any. */
typedef struct {
    int64_t shortest, shared;
} model_steps;

static model_steps steps_of(const tl_schedule *schedule)
{
    model_steps steps = {.shortest = INT64_MAX, .shared = 1};
    for (const tl_verified_model *m = schedule->models; m < schedule->models + schedule->n_models; m++) {
        if (!m->job)
            continue;
        int64_t step = m->job->domains->source.timestep;
        steps.shortest = TL_MIN(steps.shortest, step);
        int64_t multiple = steps.shared;
        while (multiple % step != 0)
            multiple += steps.shared;
        steps.shared = multiple;
    }
    steps.shortest = TL_MIN(steps.shortest, steps.shared);
    return steps;
}

/* Starts */

static bool may_start(const tl_schedule *schedule, int64_t time, int64_t every, int64_t leeway)
{
    if (time < schedule->period.first || time > schedule->period.last || time % every >= leeway)
        return false;
    for (const tl_verified_model *m = schedule->models; m < schedule->models + schedule->n_models; m++)
        if (m->job && !tl_has_inputs(&m->job->domains->source, time))
            return false;
    return !schedule->truth || tl_truth_has_date(schedule->truth, time);
}

/* A checkpoint can start on any date of its data. Otherwise the starts are those of any of the files. */
static void list_starts(tl_ctx *ctx, tl_schedule *schedule)
{
    const tl_dataset *dated = schedule->request->count > 0 ? schedule->truth->parts[TL_GLOBE].dataset : NULL;
    size_t count = dated ? dated->n_dates : 0;
    for (int m = 0; !dated && m < schedule->n_models; m++)
        count += schedule->models[m].stored->n_starts;

    int64_t *times = TL_NEW(ctx, int64_t, count), *end = times;
    if (dated)
        memcpy(times, dated->dates, count * sizeof *times);
    for (int m = 0; !dated && m < schedule->n_models; m++) {
        const tl_stored *stored = schedule->models[m].stored;
        end = mempcpy(end, stored->starts, stored->n_starts * sizeof *times);
    }
    qsort(times, count, sizeof *times, tl_compare_times);

    int64_t every = tl_duration_option(ctx, "every", schedule->request->every, 1);
    int64_t leeway = steps_of(schedule).shortest;
    schedule->starts = times;
    for (size_t i = 0; tl_ok(ctx) && i < count; i++) {
        bool is_new = schedule->n_starts == 0 || times[i] != times[schedule->n_starts - 1];
        if (is_new && may_start(schedule, times[i], every, leeway))
            times[schedule->n_starts++] = times[i];
    }
}

/* Leads */

/* Returns [model, quantity]. */
static const tl_model_outputs *find_outputs(tl_ctx *ctx, const tl_schedule *schedule)
{
    tl_quantities quantities = schedule->quantities;
    tl_model_outputs *all =
        TL_NEW(ctx, tl_model_outputs, (size_t)schedule->n_models * (size_t)quantities.count);
    for (int m = 0; m < schedule->n_models; m++)
        for (int q = 0; q < quantities.count; q++)
            all[m * quantities.count + q] =
                tl_verified_model_find(ctx, &schedule->models[m], &quantities.items[q]);
    return all;
}

static bool has_lead(tl_stored *stored, const tl_model_outputs *outputs, int count, int64_t start,
                     int64_t lead)
{
    for (int q = 0; q < count; q++)
        for (int part = 0; part < outputs[q].count; part++)
            if (!tl_stored_has(
                    stored,
                    (tl_stored_field){.variable = outputs[q].outputs[part], .start = start, .lead = lead}))
                return false;
    return true;
}

/* The bits of the models whose files lack this lead of this start. outputs: [model, quantity]. */
static uint8_t lacking(const tl_schedule *schedule, const tl_model_outputs *outputs, int64_t start,
                       int64_t lead)
{
    int count = schedule->quantities.count;
    unsigned bits = 0;
    for (int m = 0; m < schedule->n_models; m++) {
        tl_stored *stored = schedule->models[m].stored;
        if (stored && !has_lead(stored, &outputs[(size_t)m * (size_t)count], count, start, lead))
            bits |= 1U << m;
    }
    return (uint8_t)bits;
}

static const tl_stored *first_files(const tl_schedule *schedule)
{
    for (int m = 0; m < schedule->n_models; m++)
        if (schedule->models[m].stored)
            return schedule->models[m].stored;
    return NULL;
}

/* The leads that the checkpoints reach and that suit --lead-every. Of files, the first model's stand for all.
 */
static void list_leads(tl_ctx *ctx, tl_schedule *schedule)
{
    const tl_verify_request *request = schedule->request;
    model_steps steps = steps_of(schedule);
    int64_t every = tl_duration_option(ctx, "lead-every", request->lead_every, steps.shared);
    if (every % steps.shared != 0)
        tl_fail_usage(ctx, "--lead-every is %s; give a multiple of %s, which the checkpoints' steps share",
                      request->lead_every, tl_duration_label((double)steps.shared).text);

    int64_t last = request->count > 0 && request->steps > 0 ? request->steps * steps.shortest : INT64_MAX;
    if (every > last)
        tl_fail_usage(ctx, "the first lead to be scored is %s; give --steps %lld or more",
                      tl_duration_label((double)every).text, (long long)(every / steps.shortest));

    const tl_stored *files = first_files(schedule);
    size_t count = files ? files->n_leads : MOST_LEADS;
    schedule->leads = TL_NEW(ctx, int64_t, count);
    for (size_t i = 0; tl_ok(ctx) && i < count; i++) {
        int64_t lead = files ? files->leads[i] : (int64_t)(i + 1) * every;
        if (lead % every == 0 && lead <= last)
            schedule->leads[schedule->n_leads++] = lead;
    }
}

/* Returns [lead]: the number of starts for which the analyses and all files have it. */
static size_t *count_starts(tl_ctx *ctx, const tl_schedule *schedule, const tl_model_outputs *outputs)
{
    size_t *counts = TL_NEW(ctx, size_t, (size_t)schedule->n_leads);
    for (size_t s = 0; s < schedule->n_starts; s++) {
        for (int l = 0; l < schedule->n_leads; l++) {
            int64_t start = schedule->starts[s], time = start + schedule->leads[l];
            bool has_truth = time <= schedule->period.last &&
                             (!schedule->truth || tl_truth_has_date(schedule->truth, time));
            counts[l] += has_truth && !lacking(schedule, outputs, start, schedule->leads[l]);
        }
    }
    return counts;
}

/* Keeps the first `most` leads that at least `least` starts have. counts: [lead]. */
static void keep_leads(tl_schedule *schedule, size_t *counts, size_t least, int most)
{
    int kept = 0;
    for (int l = 0; l < schedule->n_leads && kept < most; l++) {
        if (counts[l] < TL_MAX(least, 1))
            continue;
        counts[kept] = counts[l];
        schedule->leads[kept++] = schedule->leads[l];
    }
    schedule->n_leads = kept;
}

static int most_leads(const tl_verify_request *request)
{
    if (request->count > 0)
        return request->steps > 0 ? MOST_LEADS : USUAL_LEADS;
    return request->steps > 0 ? request->steps : MOST_LEADS;
}

/* All leads are scored on the same starts, so a lead that few starts have would cost all the others. */
static void keep_shared_leads(tl_ctx *ctx, tl_schedule *schedule, const tl_model_outputs *outputs)
{
    size_t *counts = count_starts(ctx, schedule, outputs), highest = 0;
    for (int l = 0; l < schedule->n_leads; l++)
        highest = TL_MAX(highest, counts[l]);

    bool length_is_given = schedule->request->steps > 0;
    keep_leads(schedule, counts, length_is_given ? 1 : (highest + 1) / 2, most_leads(schedule->request));
    if (schedule->n_leads > 0)
        keep_leads(schedule, counts, (counts[schedule->n_leads - 1] + 1) / 2, MOST_LEADS);
}

static void refuse_nothing_shared(tl_ctx *ctx, const tl_schedule *schedule)
{
    const char *facts = "";
    for (const tl_verified_model *m = schedule->models; m < schedule->models + schedule->n_models; m++) {
        const tl_stored *files = m->stored;
        if (files)
            facts = tl_format(ctx, "%s%s starts from %s to %s, with leads from %s to %s; ", facts, m->name,
                              tl_date_label(files->starts[0]).text,
                              tl_date_label(files->starts[files->n_starts - 1]).text,
                              tl_duration_label((double)files->leads[0]).text,
                              tl_duration_label((double)files->leads[files->n_leads - 1]).text);
    }
    for (int p = 0; schedule->truth && p < TL_PARTS; p++)
        if (schedule->truth->parts[p].count > 0)
            facts = tl_format(ctx, "%s%s; ", facts,
                              tl_dataset_dates_text(ctx, schedule->truth->parts[p].dataset));
    tl_fail(ctx,
            "the models%s share no start and lead within split.validate (%.*s); give forecasts of the same "
            "dates, or other split.validate, --every, --steps or --variables",
            schedule->truth ? " and the analyses" : "", (int)strlen(facts) - 2, facts);
}

void tl_schedule_choose(tl_ctx *ctx, tl_schedule *schedule)
{
    list_starts(ctx, schedule);
    list_leads(ctx, schedule);
    const tl_model_outputs *outputs = find_outputs(ctx, schedule);
    if (first_files(schedule))
        keep_shared_leads(ctx, schedule, outputs);
    else
        schedule->n_leads = TL_MIN(schedule->n_leads, most_leads(schedule->request));
    if (schedule->n_leads == 0)
        refuse_nothing_shared(ctx, schedule);

    for (int l = 0; l < schedule->n_leads; l++)
        schedule->step = common_divisor(schedule->leads[l], schedule->step);
    schedule->lacked = TL_NEW(ctx, uint8_t, schedule->n_starts);
    for (size_t s = 0; s < schedule->n_starts; s++)
        for (int l = 0; l < schedule->n_leads; l++)
            schedule->lacked[s] |= lacking(schedule, outputs, schedule->starts[s], schedule->leads[l]);
}

/* Periods */

/* How many starts and leads all models can give over this period. outputs: [model], each -1 if it lacks one.
 */
static size_t count_cases(const tl_schedule *schedule, const int *outputs, int64_t period)
{
    for (int m = 0; m < schedule->n_models; m++)
        if (outputs[m] >= 0 && schedule->models[m].job &&
            !tl_verified_model_sums_to(&schedule->models[m], outputs[m], period, schedule->step))
            return 0;
    if (!first_files(schedule))
        return 1;

    size_t count = 0;
    for (size_t s = 0; s < schedule->n_starts; s++) {
        for (int l = 0; !schedule->lacked[s] && l < schedule->n_leads; l++) {
            tl_stored_field field = {
                .start = schedule->starts[s], .lead = schedule->leads[l], .period = period};
            bool all_have = true;
            for (int m = 0; m < schedule->n_models; m++) {
                field.variable = outputs[m];
                if (outputs[m] >= 0 && schedule->models[m].stored)
                    all_have &= tl_stored_has(schedule->models[m].stored, field);
            }
            count += all_have;
        }
    }
    return count;
}

int64_t tl_schedule_period(tl_ctx *ctx, const tl_schedule *schedule, const tl_quantity *quantity)
{
    int outputs[TL_MOST_CHECKPOINTS] = {0};
    int64_t periods[TL_MOST_CHECKPOINTS + 2] = {schedule->step, quantity->parts[0]->meaning.period};
    for (int m = 0; m < schedule->n_models; m++) {
        const tl_verified_model *model = &schedule->models[m];
        tl_model_outputs found = tl_verified_model_find(ctx, model, quantity);
        int64_t own = found.count > 0 ? tl_output(model->variables, found.outputs[0])->meaning.period : 0;
        outputs[m] = own > 0 ? found.outputs[0] : -1;
        periods[2 + m] = own;
    }

    /* A period that the analyses cannot give is taken last, so that reading them says what is wrong. */
    int64_t best = 0;
    double most = 0;
    for (int p = 0; p < 2 + schedule->n_models; p++) {
        if (periods[p] <= 0)
            continue;
        double cases = (double)count_cases(schedule, outputs, periods[p]);
        if (schedule->truth && !tl_truth_sums_to(schedule->truth, quantity->parts[0], periods[p]))
            cases = fmin(cases, 0.5);
        if (cases > most) {
            most = cases;
            best = periods[p];
        }
    }
    return best;
}
