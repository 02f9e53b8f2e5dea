/* Anemoi's config as a recipe: interpolations, effective values, obstacles, and the answers to its keys. */
#include "support.h"

#include "base/file.h"
#include "base/lists.h"
#include "base/yaml.h"
#include "recipe/anemoi/keys.h"
#include "recipe/anemoi/request.h"
#include "recipe/anemoi/resolve.h"
#include "recipe/command_line.h"
#include "recipe/keys.h"

#include <stdlib.h>

#define NEW "era5-base/finetune.yaml"
#define OLD "anemoi/releases/0.5-stretched/config.yaml"

static json_t *tree_of(const char *text)
{
    return tl_yaml_tree(ctx, text, strlen(text));
}

static void interpolations_are_resolved(void **state)
{
    (void)state;
    setenv("TL_TEST_NODES", "4", 1);
    const json_t *found =
        tl_resolve_config(ctx,
                          tree_of("a: {b: [1, {c: x}], d: '${.b[0]}', e: '${a.b.1.c}/${f.d}.zarr'}\n"
                                  "f: {d: '${a.d}', g: '${..h.1.c}'}\n"
                                  "h: ${a.b}\n"
                                  "n: ${oc.decode:${oc.env:TL_TEST_NODES}}\n"
                                  "o: ${oc.env:TL_TEST_UNSET,7}\n"
                                  "open: ['${nowhere}', 'x${oc.env:TL_TEST_UNSET}', '${now:%H}', '${a']"),
                          TL_WITH_ENVIRONMENT);
    assert_true(
        json_equal(found, tree_of("a: {b: [1, {c: x}], d: 1, e: x/1.zarr}\n"
                                  "f: {d: 1, g: x}\n"
                                  "h: [1, {c: x}]\n"
                                  "n: 4\n"
                                  "o: 7\n"
                                  "open: ['${nowhere}', 'x${oc.env:TL_TEST_UNSET}', '${now:%H}', '${a']")));

    const json_t *of_checkpoint = tree_of("{a: '${oc.env:TL_TEST_NODES}'}");
    assert_true(json_equal(tl_resolve_config(ctx, of_checkpoint, TL_WITHIN_CONFIG), of_checkpoint));

    tl_resolve_config(ctx, tree_of("{a: '${b}', b: ['${a}']}"), TL_WITHIN_CONFIG);
    assert_error("refer to themselves");
}

/* The settings of a shared config with some values changed. `changes` is a YAML mapping by dotted key, and
 * `overrides` are parted by spaces. */
static const json_t *settings_with(const char *name, const char *changes, const char *overrides)
{
    json_t *config = tl_yaml_read_tree(ctx, shared(name)), *value;
    const char *key, *path = temporary("config.json");
    json_t *changed = tree_of(changes);
    json_object_foreach (changed, key, value)
        tl_json_put(config, key, json_incref(value));
    tl_json_write(ctx, path, config);

    const char *search = tl_format(ctx, "data.search=%s", shared("era5-base"));
    tl_words words =
        tl_split(ctx, tl_format(ctx, "%s %s", overrides, tl_equal(name, NEW) ? search : ""), " ");
    return tl_command_line_read(ctx, path, (const char *const *)words.items, words.count);
}

static void assert_has(const json_t *settings, const char *expected)
{
    assert_ok();
    const char *key;
    json_t *values = tree_of(expected), *value;
    json_object_foreach (values, key, value) {
        const json_t *found = json_object_get(settings, key);
        bool is_near =
            json_is_number(found) && fabs(json_number_value(found) / json_number_value(value) - 1) < 1e-12;
        if (!is_near && !json_equal(found, value))
            fail_msg("%s is %s", key, found ? tl_json_text(ctx, found, 0) : "absent");
    }
}

static void rates_batches_and_epochs_become_effective_values(void **state)
{
    (void)state;
    /* Four replicas get 61 of the 244 samples each. Their workers have 21, 20 and 20, which make 31 batches.
     */
    assert_has(
        settings_with(NEW,
                      "{system.hardware.num_nodes: 2, system.hardware.num_gpus_per_node: 4, "
                      "system.hardware.num_gpus_per_model: 2, training.accum_grad_batches: 2, "
                      "dataloader.num_workers.training: 3, training.max_epochs: 5, "
                      "task.rollout: {start: 1, epoch_increment: 2, maximum: 3}, "
                      "training.gradient_clip.algorithm: norm, training.submodules_to_freeze: [encoder]}",
                      ""),
        "{train.lr: 0.004, train.batch: 16, parallel.shards: 2, train.steps: 80, train.cosine_steps: 150, "
        "train.rollout: 3, train.rollout_start: 1, train.rollout_every: 32, train.validate_every: 16, "
        "train.clip_norm: 32, train.freeze: [encoder], loss.weights.msl: 20, loss.weights.vo_850: 1}");

    assert_has(
        settings_with(OLD,
                      "{hardware.num_gpus_per_node: '8', training.lr.rate: 1.0e-5, training.max_steps: 900, "
                      "training.max_epochs: 2, dataloader.limit_batches.training: 100, "
                      "training.submodules_to_freeze: [encoder], training.optimizer.zero: true}",
                      ""),
        "{train.lr: 8.0e-5, train.batch: 8, train.steps: 200, train.warmup: 1000, graph.lowest_level: 0, "
        "edges.length_norm: unit-max, train.freeze: [encoder, learned.encoder], parallel.shard_optimiser: "
        "true}");
}

static void overrides_win_over_what_the_config_implies(void **state)
{
    (void)state;
    const json_t *settings =
        settings_with(NEW, "{}",
                      tl_format(ctx, "loss.weights.vo=3 variables.drop=msl domains.alps.dataset=%s",
                                shared("era5-base/north-america.zarr")));
    assert_has(settings, "{variables.prognostic: [vo_850], domains.alps.mesh_level: 4}");
    assert_null(json_object_get(settings, "loss.weights.msl"));
    assert_null(json_object_get(settings, "loss.weights.vo_850"));
    assert_true(
        tl_json_has(tl_json_at(json_object_get(settings, "domains.alps.dataset"), "frequency"), "6h"));
    assert_null(json_object_get(settings, "domains.region.dataset"));
}

static const char *obstacles_of(const char *changes, const char *overrides)
{
    const json_t *settings = settings_with(NEW, changes, overrides);
    assert_ok();
    return tl_json_text(ctx, tl_json_at(settings, TL_FROM_CONFIG ".obstacles"), 0);
}

static void what_is_not_taken_over_is_named_with_a_remedy_that_works(void **state)
{
    (void)state;
    static const struct {
        const char *change, *named, *remedy;
    } cases[] = {
        {"{training.optimization.optimizer._target_: torch.optim.SGD}", "optimizer is SGD",
         "anemoi.ignore=training.optimization.optimizer"},
        {"{training.optimization.lr_scheduler.warmup_prefix: true}", "warmup_prefix is true",
         "anemoi.ignore=training.optimization"},
        {"{training.precision: 64}", "precision is 64", "precision=fp32"},
        {"{training.mixup: 0.1}", "mixup is an unknown", "anemoi.ignore=training.mixup"},
        {"{training.submodules_to_freeze: [gate]}", "has gate", "train.freeze=decoder"},
        {"{dataloader.training.datasets.data.end: 80%}", "is no date", "split.train=2026-01"},
        {"{graph.nodes.hidden.node_builder._target_: anemoi.graphs.nodes.HexNodes}", "HexNodes",
         "graph.file=graph.pt"},
        {"{system.hardware.num_nodes: '${oc.env:TL_TEST_UNSET}'}", "has no value here",
         "anemoi.ignore=system.hardware.num_nodes"},
    };
    for (size_t i = 0; i < TL_COUNT(cases); i++) {
        tl_scope scope = tl_scope_open(ctx);
        assert_non_null(strstr(obstacles_of(cases[i].change, ""), cases[i].named));
        assert_null(strstr(obstacles_of(cases[i].change, cases[i].remedy), cases[i].named));
        tl_scope_close(ctx, scope);
    }
}

static void a_key_of_anemois_is_answered_with_ours(void **state)
{
    (void)state;
    static const char *const answers[][2] = {
        {"training.fork_run_id=3f9a", "tl-fork --run-id"},
        {"training.max_steps=7", "write train.steps=7"},
        {"training.precision=bf16-mixed", "write precision=bf16"},
        {"data.datasets.era.forcing=[lsm,z]", "variables.forcing=[lsm,z]"},
        {"diagnostics.log.mlflow.tracking_uri=https://me:secret@host/a", "write mlflow.uri=https://host/a"},
        {"training.num_sanity_val_steps=0", "tlkit has none for it"},
        {"training.steps=7", "did you mean 'train.steps'"},
    };
    for (size_t i = 0; i < TL_COUNT(answers); i++) {
        tl_command_line_settings(ctx, answers[i], 1);
        assert_error(answers[i][1]);
    }

    settings_with(NEW, "{system.hardware.num_nodes: 8}", "training.optimization.lr=1e-4");
    assert_error("write train.lr=0.0008");
    settings_with(NEW, "{training.max_steps: null}", "training.lr.rate=1e-4");
    assert_error("write train.lr=0.0001");
}

static void the_manual_has_each_row_of_the_table_of_keys(void **state)
{
    (void)state;
    size_t size;
    const char *manual = tl_file_read(ctx, "docs/anemoi.md", 1 << 20, &size);
    for (const tl_anemoi_key *row = tl_anemoi_keys; row->theirs; row++) {
        const char *cells[] = {row->theirs, row->ours}, *line = "|";
        for (size_t c = 0; c < TL_COUNT(cells); c++) {
            tl_words keys = tl_split(ctx, cells[c], " ");
            for (size_t k = 0; k < keys.count; k++) {
                line = tl_format(ctx, "%s%s `%s`", line, k > 0 ? "," : "", keys.items[k]);
                if (cells[c] == row->ours)
                    tl_key_resolve(ctx, keys.items[k], false, &(bool){false});
            }
            line = tl_format(ctx, "%s |", line);
        }
        if (!strstr(manual, line))
            fail_msg("docs/anemoi.md lacks the row %s", line);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(interpolations_are_resolved),
        TEST(rates_batches_and_epochs_become_effective_values),
        TEST(overrides_win_over_what_the_config_implies),
        TEST(what_is_not_taken_over_is_named_with_a_remedy_that_works),
        TEST(a_key_of_anemois_is_answered_with_ours),
        TEST(the_manual_has_each_row_of_the_table_of_keys),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
