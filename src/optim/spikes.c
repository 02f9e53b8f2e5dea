#include "optim/spikes.h"

#include <string.h>

/* More large gradients in a row than this are a new level, and start a new history. */
enum { MOST_IN_A_ROW = 3 };

/* A spike is so many times the largest of the recent norms. AdamW's first steps shake any model, and a short
 * history says less. Clean runs have reached 36, 6.4 and 3.4. */
static double spike_ratio(const tl_norm_history *history)
{
    return history->count < 3 ? 1000 : history->count < 8 ? 30 : 10;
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

void tl_spikes_store(const tl_spikes *spikes, size_t n_domains, json_t *description)
{
    json_t *histories = json_array();
    for (const tl_norm_history *history = spikes->domains; history < spikes->domains + n_domains; history++) {
        json_t *norms = json_array();
        for (int i = 0; i < history->count; i++)
            json_array_append_new(norms, json_real(history->norms[i]));
        json_array_append_new(
            histories, json_pack("{so si}", "norms", norms, "spikes_in_a_row", history->spikes_in_a_row));
    }
    json_object_update_new(
        description, json_pack("{si so}", "gradient_spikes", spikes->count, "gradient_norms", histories));
}

void tl_spikes_load(tl_spikes *spikes, const json_t *description)
{
    *spikes = (tl_spikes){.count = tl_json_int(description, "gradient_spikes", 0)};
    for (size_t d = 0; d < TL_MAX_DOMAINS; d++) {
        const json_t *stored = json_array_get(tl_json_at(description, "gradient_norms"), d),
                     *norms = tl_json_at(stored, "norms");
        for (size_t i = 0; i < json_array_size(norms); i++)
            remember(&spikes->domains[d], json_number_value(json_array_get(norms, i)));
        spikes->domains[d].spikes_in_a_row = tl_json_int(stored, "spikes_in_a_row", 0);
    }
}
