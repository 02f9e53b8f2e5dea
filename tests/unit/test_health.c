/* The rules by which a gradient is a spike, and a run has diverged. */
#include "support.h"

#include "runs/state.h"

/* Within a factor of two of the level. */
static double usual_norm(tl_random *random, double level)
{
    return level * exp2(tl_random_uniform(random, -1, 1));
}

static void only_spikes_are_scaled_and_a_stored_history_judges_alike(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < 20; seed++) {
        tl_random random = tl_random_stream(seed, 0);
        tl_scope scope = tl_scope_open(ctx);
        tl_spikes spikes = {0};
        tl_run_state *resumed = tl_run_state_new(ctx);
        resumed->n_domains = 2;
        int planted = 0;
        for (int step = 0; step < 300; step++) {
            /* Domains have levels of their own, which drift. */
            size_t domain = (size_t)step % 2;
            double level = (domain ? 1000 : 1) * exp((seed % 2 ? 0.002 : -0.002) * step);
            bool spike = step > 1 && step % 7 == 0 && tl_random_index(&random, 3) == 0;
            double norm = usual_norm(&random, level) * (spike ? 1e5 : 1);
            planted += spike;

            double factor = tl_spikes_add(&spikes, domain, norm);
            assert_true(spike ? fabs(log2(factor * norm / level)) < 1.2 : factor == 1);
            assert_true(tl_spikes_add(&resumed->spikes, domain, norm) == factor);

            resumed = tl_run_state_load(ctx, tl_run_state_json(ctx, resumed));
        }
        assert_int_equal(resumed->spikes.count, planted);
        tl_scope_close(ctx, scope);
    }
}

static void a_lasting_rise_of_the_gradient_becomes_the_usual_size(void **state)
{
    (void)state;
    tl_spikes spikes = {0};
    for (int step = 0; step < 100; step++)
        assert_int_equal(tl_spikes_add(&spikes, 0, step < 50 ? 1 : 100) < 1, step >= 50 && step < 53);
}

/* Probes at steps 0, 16, 64, 256, 1000 and 2000, as far as there are losses. The trivial loss is 1. */
static tl_health course(const double losses[6])
{
    static const int steps[] = {0, 16, 64, 256, 1000, 2000};
    tl_run_state *run = tl_run_state_new(ctx);
    for (size_t i = 0; i < TL_COUNT(steps) && losses[i] > 0; i++) {
        run = tl_run_state_load(ctx, tl_run_state_json(ctx, run));
        tl_divergence_judge(&run->health, steps[i], (tl_probe_losses){.loss = losses[i], .trivial = 1}, true);
    }
    return run->health;
}

static void courses_of_the_loss_get_their_verdicts(void **state)
{
    (void)state;
    static const struct {
        double losses[6];
        bool diverged, hopeless;
    } cases[] = {
        {{9, 1.2, 1.01, 1.0}, false, false},           /* from scratch, and not yet skilful */
        {{0.4, 0.9}, false, false},                    /* shaken by the first steps */
        {{0.4, 0.9, 0.6, 0.35}, false, false},         /* and settled */
        {{0.01, 0.03, 0.03}, false, false},            /* a rise that is nothing beside its skill */
        {{0.4, 50, 3, 0.5, 0.3}, false, false},        /* blown up, and recovered */
        {{0.4, 1.2}, true, false},                     /* worse than persistence after a short run */
        {{0.4, 50}, true, false},                      /* blown up in a short run */
        {{0.4, 0.4, 0.8}, true, false},                /* much worse */
        {{0.7, 0.7, 0.98}, true, false},               /* fallen to persistence */
        {{1.2, 50, 1.0}, true, false},                 /* the same, without ever having had skill */
        {{0.4, 0.8, 0.8, 0.8, 0.8, 0.8}, true, false}, /* a falling rate may yet mend it */
        {{0.4, 50, 1, 1, 1, 1}, true, true},           /* without skill for over 1000 steps */
    };
    for (size_t i = 0; i < TL_COUNT(cases); i++) {
        tl_health health = course(cases[i].losses);
        if (health.diverged != cases[i].diverged || health.hopeless != cases[i].hopeless)
            fail_msg("case %zu: diverged %d, hopeless %d", i, health.diverged, health.hopeless);
    }
}

static void a_probe_for_a_signal_has_no_say_in_later_verdicts(void **state)
{
    (void)state;
    tl_health health = course((double[6]){0.5, 0.5});
    tl_divergence_judge(&health, 20, (tl_probe_losses){.loss = 0.1, .trivial = 1}, false);
    tl_divergence_judge(&health, 64, (tl_probe_losses){.loss = 0.5, .trivial = 1}, true);
    assert_true(health.sound);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(only_spikes_are_scaled_and_a_stored_history_judges_alike),
        TEST(a_lasting_rise_of_the_gradient_becomes_the_usual_size),
        TEST(courses_of_the_loss_get_their_verdicts),
        TEST(a_probe_for_a_signal_has_no_say_in_later_verdicts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
