#include "train/probe.h"

#include "loader/integrity.h"
#include "parallel/comm.h"
#include "train/error_sums.h"
#include "train/loss_shares.h"

/* The first damage among the sample's dates; its flaw is TL_NO_DAMAGE if there is none. The ranks share the
 * reading. It stays out of the ledger, which counts damage as training meets it. */
static tl_damage damage_of(tl_ctx *ctx, const tl_source *source, int64_t time, int steps)
{
    tl_scope scope = tl_scope_open(ctx);
    tl_comm comm = tl_comm_own();
    int count = source->input_times + steps;
    tl_reading *readings = TL_NEW(ctx, tl_reading, (size_t)count);
    char *room = TL_NEW(ctx, char, tl_source_scratch_bytes(source));
    for (int i = comm.rank; tl_ok(ctx) && i < count; i += comm.size) {
        readings[i].time = time + (i + 1 - source->input_times) * source->timestep;
        tl_source_read_screened(ctx, source, &readings[i], 0, NULL, room);
    }
    tl_reading_share(ctx, readings, (size_t)count);

    tl_damage damage = {0};
    for (int i = 0; i < count && !damage.kind; i++)
        damage = readings[i].damage;
    tl_scope_close(ctx, scope);
    return damage;
}

tl_samples tl_probe_choose(tl_ctx *ctx, const tl_job *job, size_t domain, tl_samples candidates, int steps)
{
    const tl_source *source = &job->domains[domain].source;
    tl_samples chosen = {.times = TL_NEW(ctx, int64_t, TL_PROBED_SAMPLES), .steps = steps};
    tl_damage damage = {0};

    size_t parts = TL_MIN(candidates.count, TL_PROBED_SAMPLES);
    for (size_t part = 0; part < parts; part++) {
        size_t first = part * candidates.count / parts;
        size_t count = (part + 1) * candidates.count / parts - first;
        /* The search starts in the middle, since the first dates of a record are often unlike the rest. */
        for (size_t i = 0; tl_ok(ctx) && i < count; i++) {
            int64_t time = candidates.times[first + (count / 2 + i) % count];
            damage = damage_of(ctx, source, time, chosen.steps);
            if (!damage.kind) {
                chosen.times[chosen.count++] = time;
                break;
            }
        }
    }

    if (chosen.count == 0 && damage.kind)
        tl_source_refuse_damage(ctx, source, &damage, ", and no sample is left");
    return chosen;
}

/* The error that the mean of endless members would have, so that an ensemble which gains its spread does not
 * look worse. A spread of over twice the error counts in its place. */
static double error_of_endless_members(tl_error_terms terms, int members)
{
    double error = terms.model - terms.variance / members;
    return error < terms.variance / 4 ? terms.variance / 4 : error;
}

/* With the weights of the points and the region's error scales, as a squared error in the loss has them. */
static tl_error_terms as_in_loss(const tl_loss *loss, const tl_error_sums *sums, int lead, size_t output)
{
    tl_error_terms terms = tl_error_sums_at(sums, lead, TL_AS_IN_LOSS, output);
    if (!loss->error_scales)
        return terms;
    tl_error_terms regional = tl_error_sums_at(sums, lead, TL_REGION_AS_IN_LOSS, output);
    double removed = 1 - pow(loss->error_scales[output], -2);
    terms.model -= removed * regional.model;
    terms.persistence -= removed * regional.persistence;
    terms.variance -= removed * regional.variance;
    return terms;
}

static void add_domain(const tl_scored_samples *scored, const tl_error_sums *sums, tl_probe_losses *probe)
{
    const tl_variables *variables = &scored->domain->model->config->variables;
    int members = scored->domain->model->members.total, leads = scored->samples.steps;
    double share = 1 / ((double)(scored->job->n_domains * sums->n_outputs * scored->samples.count) * leads);

    for (int lead = 1; lead <= leads; lead++) {
        for (int v = variables->n_forcings; v < variables->count; v++) {
            tl_error_terms terms =
                as_in_loss(&scored->domain->model->loss, sums, lead, (size_t)(v - variables->n_forcings));
            double error = error_of_endless_members(terms, members);
            /* A diagnostic is no input, so a model that has collapsed does not repeat it. */
            bool is_diagnostic = v >= variables->n_inputs;
            double trivial = is_diagnostic ? fmin(terms.persistence, error) : terms.persistence;

            probe->loss += share * variables->items[v].loss_weight * error;
            probe->trivial += share * variables->items[v].loss_weight * trivial;
        }
    }
}

tl_probe_losses tl_probe_measure(tl_ctx *ctx, tl_job *job, const tl_samples *samples, bool notes_shares)
{
    tl_probe_losses probe = {0};
    for (size_t d = 0; tl_ok(ctx) && d < job->n_domains; d++) {
        tl_scope scope = tl_scope_open(ctx);
        tl_scored_samples scored = tl_error_sums_prepare_as_in_loss(ctx, job, d, samples[d]);
        scored.skips_loss = true;
        tl_error_sums sums;
        if (tl_ok(ctx) && tl_error_sums_compute(ctx, &scored, NULL, &sums)) {
            add_domain(&scored, &sums, &probe);
            if (notes_shares)
                tl_loss_shares_note(ctx, &scored, &sums);
        }
        tl_scope_close(ctx, scope);
    }
    return probe;
}
