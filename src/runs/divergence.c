#include "runs/divergence.h"

#include <math.h>

/* Times the least loss so far. */
static const double worse_ratio = 1.5, blow_up_ratio = 4;
/* Times the trivial loss: a rise that matters, a model with skill, one without, and one that is ruined. */
static const double real_rise = 0.1, skilful = 0.8, skilless = 0.97, ruined = 2;
/* AdamW's first steps shake any model. Before so many, a collapse or a rise does not fail a run. */
enum { STEPS_TO_REGAIN_SKILL = 10, SETTLING_STEPS = 30 };
/* A high rate may spoil the weights for a while, and the falling cosine mend them. */
enum { STEPS_TO_RECOVER = 1000 };

bool tl_divergence_probes_at(int64_t step)
{
    return step == 16 || step == 64 || step == 256 || step % 1000 == 0;
}

void tl_divergence_judge(tl_health *health, int64_t step, tl_probe_losses probe, bool scheduled)
{
    double least = fmin(health->least, probe.loss), slack = probe.unsteady ? 2 : 1;
    bool worse = probe.loss > slack * worse_ratio * least + real_rise * probe.trivial;
    bool blown_up = probe.loss > slack * blow_up_ratio * least && probe.loss > ruined * probe.trivial;
    bool collapsed =
        probe.loss > skilless * probe.trivial && (health->blew_up || slack * least < skilful * probe.trivial);

    health->step = step;
    health->loss = probe.loss;
    health->sound = !worse && !collapsed;
    bool settled = step >= (collapsed ? STEPS_TO_REGAIN_SKILL : SETTLING_STEPS);
    health->diverged = !health->sound && (settled || blown_up || health->blew_up);
    if (!scheduled)
        return;

    if (probe.loss < health->least) {
        health->least = probe.loss;
        health->least_step = step;
    }
    health->blew_up |= blown_up;
    if (health->sound)
        health->unsound_since = -1;
    else if (health->unsound_since < 0)
        health->unsound_since = step;
    health->hopeless = (blown_up || collapsed) && step >= health->unsound_since + STEPS_TO_RECOVER;
}

void tl_divergence_store(const tl_health *health, json_t *description)
{
    if (health->step < 0)
        return;
    json_object_set_new(description, "probe",
                        json_pack("{sI sf sb sb sf sI sI sb}", "step", (json_int_t)health->step, "loss",
                                  health->loss, "sound", health->sound, "diverged", health->diverged, "least",
                                  health->least, "least_step", (json_int_t)health->least_step,
                                  "unsound_since", (json_int_t)health->unsound_since, "blew_up",
                                  health->blew_up));
}

tl_health tl_divergence_load(const json_t *description)
{
    const json_t *stored = tl_json_at(description, "probe");
    return (tl_health){.step = tl_json_int(stored, "step", -1),
                       .loss = tl_json_number(stored, "loss", 0),
                       .sound = !json_is_false(tl_json_at(stored, "sound")),
                       .diverged = json_is_true(tl_json_at(stored, "diverged")),
                       .least = tl_json_number(stored, "least", INFINITY),
                       .least_step = tl_json_int(stored, "least_step", 0),
                       .unsound_since = tl_json_int(stored, "unsound_since", -1),
                       .blew_up = json_is_true(tl_json_at(stored, "blew_up"))};
}
