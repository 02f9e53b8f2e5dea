#include "runs/divergence.h"

#include <math.h>

/* The loss has grown, or blown up, at these multiples of the least loss so far. */
static const double worse_ratio = 1.5, blow_up_ratio = 4;
/* These are multiples of the trivial loss. A rise below real_rise does not matter. A model has skill below
 * skilful, has none above skilless, and is ruined above ruined. */
static const double real_rise = 0.1, skilful = 0.8, skilless = 0.97, ruined = 2;
/* AdamW's first steps shake any model. A collapse fails a run only from the first of these steps, and a
 * grown loss from the second. */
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
