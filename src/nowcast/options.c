#include "nowcast/options.h"

#include "base/text.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <strings.h>

tl_sampling tl_choose_sampling(tl_ctx *ctx, const char *sampler, int steps, int seed)
{
    bool ancestral = sampler && strcasecmp(sampler, "ancestral") == 0;
    if (sampler && !ancestral && strcasecmp(sampler, "strided") != 0)
        tl_fail_usage(ctx, "--sampler is '%.100s'; give strided or ancestral", sampler);
    if (ancestral && steps > 0)
        tl_fail_usage(ctx, "the ancestral sampler takes all %d steps; leave --sampler-steps out",
                      TL_DIFFUSION_STEPS);
    steps = steps > 0 ? steps : TL_DEFAULT_STRIDES;
    return (tl_sampling){ancestral ? TL_DIFFUSION_STEPS : steps, (uint64_t)seed, NULL, NAN, NAN};
}

const char *tl_sampler_name(const tl_sampling *sampling)
{
    return sampling->steps == TL_DIFFUSION_STEPS ? "ancestral" : "strided";
}

static int compare(const void *a, const void *b)
{
    return TL_COMPARE(*(const double *)a, *(const double *)b);
}

tl_named tl_choose_thresholds(tl_ctx *ctx, tl_echo echo, const char *text)
{
    static const char *const usual[TL_ECHOES] = {
        [TL_RAIN_RATE] = "0.1,1,5,10", [TL_VIL] = "16,74,133,160,181,219", [TL_BRIGHTNESS] = "0.25,0.5,0.75"};
    tl_words words = tl_split(ctx, text ? text : usual[echo], ",;/[] ");
    tl_named given = {0}, kept = {.name = tl_echoes[echo].name};
    bool good = words.count > 0 && words.count <= TL_MAX_NUMBERS;
    for (size_t w = 0; good && w < words.count; w++) {
        /* The form that forecasts need, with the quantity's name. */
        const char *named = tl_after(words.items[w], tl_format(ctx, "%s=", kept.name));
        char *end = NULL;
        double number = given.numbers[given.count++] = strtod(named ? named : words.items[w], &end);
        good = !*end && number >= FLT_MIN && number <= FLT_MAX;
    }
    if (!good) {
        tl_fail_usage(ctx, "--thresholds is '%.200s'; give at most %d numbers above 0 for the %s, like %s",
                      text, TL_MAX_NUMBERS, tl_echo_title(echo), usual[echo]);
        return kept;
    }
    qsort(given.numbers, (size_t)given.count, sizeof *given.numbers, compare);
    for (int t = 0; t < given.count; t++)
        if (t == 0 || given.numbers[t] > given.numbers[t - 1])
            kept.numbers[kept.count++] = given.numbers[t];
    return kept;
}

const char *tl_echo_title(tl_echo echo)
{
    static const char *const titles[TL_ECHOES] = {[TL_RAIN_RATE] = "rain rate (mm/h)",
                                                  [TL_VIL] = "VIL (0 to 255)",
                                                  [TL_BRIGHTNESS] = "brightness (0 to 1)"};
    return titles[echo];
}
