/* An ensemble's noise, and the truncation of the reference field. Declared in parts.h. */
#include "graph/window_mesh.h"
#include "recipe/anemoi/parts.h"

/* A matrix of Anemoi's comes only with the checkpoint whose graph it is of. */
static void refuse_matrix(const tl_translation *t, json_t *matrices, const char *setting, const char *key)
{
    json_object_set(matrices, key, tl_json_at(t->import.config, setting));
    const char *cause =
        tl_format(t->ctx, "its %s names matrices, which tlkit takes only from a checkpoint", setting);
    tl_translation_refuse(t, (tl_config_obstacle){TL_NEW_GRAPHS, cause, key});
}

static void set_truncation(const tl_translation *t, json_t *matrices)
{
    static const char *const files[] = {"hardware.files.truncation", "hardware.files.truncation_inv",
                                        "system.input.truncation", "system.input.truncation_inv"};
    const json_t *residual = tl_import_setting(&t->import, t->import.config, "model.residual");
    const char *setting =
        tl_equal(tl_import_class(residual), "TruncatedConnection") ? "model.residual" : NULL;
    for (size_t i = 0; !residual && !setting && i < TL_COUNT(files); i++)
        setting = tl_json_at(t->import.config, files[i]) ? files[i] : NULL;

    const char *grid = tl_json_string(residual, "truncation_config.grid", "");
    if (!setting) {
        tl_translation_set(t, "ensemble.truncation", json_string("off"));
    } else if (tl_octahedral_size(grid) > 0) {
        tl_translation_set(t, "ensemble.truncation", json_string(grid));
        tl_translation_note(
            t, "model.residual: where the checkpoint's matrices do not fit, tlkit truncates to that "
               "grid with interpolations of its own");
    } else {
        refuse_matrix(t, matrices, setting, "ensemble.truncation");
    }
}

static void set_noise(const tl_translation *t, json_t *matrices)
{
    const json_t *injector = tl_json_at(t->import.config, "model.noise_injector");
    const char *class = tl_import_class(injector);
    /* With one member, the user asks for no ensemble. */
    if (tl_json_has(json_object_get(t->options.given, "ensemble.members"), "1"))
        return;
    tl_translation_set(t, "ensemble.reference_input", json_boolean(tl_import_reads_reference(&t->import)));
    if (!tl_among(class, "NoiseConditioning NoiseInjector"))
        return;

    tl_translation_set(t, "ensemble.noise",
                       json_string(tl_equal(class, "NoiseInjector") ? "injection" : "conditioning"));
    if (tl_json_at(injector, "noise_matrix"))
        refuse_matrix(t, matrices, "model.noise_injector.noise_matrix", "ensemble.noise_grid");
    else if (tl_json_at(injector, "noise_edges_name"))
        refuse_matrix(t, matrices, "model.noise_injector.noise_edges_name", "ensemble.noise_grid");
    else
        tl_translation_set(t, "ensemble.noise_grid", json_string("off"));
}

json_t *tl_translate_matrices(const tl_translation *t)
{
    json_t *matrices = tl_json_own(t->ctx, json_object());
    set_truncation(t, matrices);
    if (tl_import_is_ensemble(&t->import))
        set_noise(t, matrices);
    return matrices;
}
