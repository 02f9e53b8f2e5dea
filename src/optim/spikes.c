#include "optim/spikes.h"

#include <string.h>

/* More large gradients in a row than this are a new level, and start a new history. */
enum { MOST_IN_A_ROW = 3 };

/* A spike is this many times the largest of the recent norms. AdamW's first steps shake any model, and a
 * short history says less. In the three cases below, clean runs have reached ratios of 36, 6.4 and 3.4. */
static double spike_ratio(const tl_norm_history *history)
{
    if (history->count < 3)
        return 1000;
    if (history->count < 8)
        return 30;
    return 10;
}

static void remember(tl_norm_history *history, double norm)
{
    if (history->count == TL_RECENT_NORMS) {
        history->count--;
        memmove(history->norms, history->norms + 1, (size_t)history->count * sizeof *history->norms);
    }
    history->norms[history->count++] = norm;
    history->spikes_in_a_row = 0;
}

double tl_spikes_add(tl_spikes *spikes, size_t domain, double norm)
{
    tl_norm_history *history = &spikes->domains[domain];
    double largest = 0, mean = 0;
    for (int i = 0; i < history->count; i++) {
        largest = TL_MAX(largest, history->norms[i]);
        mean += history->norms[i] / history->count;
    }

    bool is_large = largest > 0 && norm > spike_ratio(history) * largest;
    if (is_large && history->spikes_in_a_row < MOST_IN_A_ROW) {
        history->spikes_in_a_row++;
        spikes->count++;
        return mean / norm;
    }

    if (is_large)
        history->count = 0;
    remember(history, norm);
    return 1;
}

void tl_spikes_forget(tl_spikes *spikes)
{
    memset(spikes->domains, 0, sizeof spikes->domains);
}
