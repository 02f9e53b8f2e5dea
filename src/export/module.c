#include "export/module.h"

#include <string.h>

tl_object *tl_module(tl_ctx *ctx, const char *path, const json_t *attributes)
{
    static const char *const hooks[] = {"_backward_pre_hooks",
                                        "_backward_hooks",
                                        "_forward_hooks",
                                        "_forward_hooks_with_kwargs",
                                        "_forward_hooks_always_called",
                                        "_forward_pre_hooks",
                                        "_forward_pre_hooks_with_kwargs",
                                        "_state_dict_hooks",
                                        "_state_dict_pre_hooks",
                                        "_load_state_dict_pre_hooks",
                                        "_load_state_dict_post_hooks"};

    json_t *fields =
        tl_template(ctx, "{'training': false, '_parameters': {}, '_buffers': {}, '_modules': {}, "
                         "'_is_full_backward_hook': null}");
    json_object_update(fields, (json_t *)attributes);
    tl_object *module = tl_instance(ctx, path, fields);
    tl_object_set(ctx, module, "_non_persistent_buffers_set", TL_PY_RESULT("builtins.set", TL_LITERAL("[]")));
    for (size_t i = 0; i < TL_COUNT(hooks); i++)
        tl_object_set(ctx, module, hooks[i], TL_PY_RESULT("collections.OrderedDict", NULL));
    return module;
}

/* A module that its constructor makes has only the members that are to be replaced. */
static tl_object *members(tl_ctx *ctx, tl_object *module, const char *kind)
{
    tl_object *dict = tl_object_get(module, kind);
    return dict ? dict : tl_object_set(ctx, module, kind, tl_object_new(ctx, TL_DICT, NULL, NULL));
}

tl_object *tl_module_add(tl_ctx *ctx, tl_object *module, const char *name, tl_object *child)
{
    return tl_object_set(ctx, members(ctx, module, "_modules"), name, child);
}

void tl_module_add_at(tl_ctx *ctx, tl_object *module, const char *path, tl_object *child)
{
    size_t length = strcspn(path, ".");
    if (!path[length]) {
        tl_module_add(ctx, module, path, child);
        return;
    }

    tl_object *parent =
        tl_object_get(members(ctx, module, "_modules"), tl_format(ctx, "%.*s", (int)length, path));
    if (tl_require(ctx, parent, "the module %s is listed before the one that holds it", path))
        tl_module_add_at(ctx, parent, path + length + 1, child);
}

void tl_module_append(tl_ctx *ctx, tl_object *module, tl_object *child)
{
    tl_module_add(ctx, module, tl_format(ctx, "%zu", members(ctx, module, "_modules")->count / 2), child);
}

tl_object *tl_module_dict(tl_ctx *ctx, const char *name, tl_object *child)
{
    tl_object *dict = tl_module(ctx, "torch.nn.ModuleDict", NULL);
    if (child)
        tl_module_add(ctx, dict, name, child);
    return dict;
}

void tl_module_parameter(tl_ctx *ctx, tl_object *module, const char *name, tl_object *tensor)
{
    tl_object_set(ctx, members(ctx, module, "_parameters"), name,
                  tensor ? TL_PY_RESULT("torch._utils._rebuild_parameter", tensor,
                                        tl_object_of(ctx, json_true()),
                                        TL_PY_RESULT("collections.OrderedDict", NULL))
                         : tl_object_of(ctx, NULL));
}

static tl_object *temporary_names(const tl_object *module)
{
    const tl_object *set = tl_object_get(module, "_non_persistent_buffers_set");
    return set ? set->items[0] : NULL;
}

void tl_module_buffer(tl_ctx *ctx, tl_object *module, const char *name, tl_object *tensor)
{
    tl_object_set(ctx, members(ctx, module, "_buffers"), name, tensor);
}

void tl_module_temporary_buffer(tl_ctx *ctx, tl_object *module, const char *name, tl_object *tensor)
{
    tl_module_buffer(ctx, module, name, tensor);
    const tl_object *buffers = members(ctx, module, "_buffers");
    tl_object_append(ctx, temporary_names(module), buffers->items[buffers->count - 2]);
}

static bool holds(const tl_object *list, const tl_object *item)
{
    for (size_t i = 0; list && i < list->count; i++)
        if (list->items[i] == item)
            return true;
    return false;
}

static const char *name_at(tl_ctx *ctx, const char *prefix, const tl_object *dict, size_t i)
{
    return tl_format(ctx, "%s.%s", prefix, json_string_value(dict->items[i]->scalar));
}

void tl_module_list(tl_ctx *ctx, const tl_object *module, const char *prefix, tl_object *state,
                    tl_object *parameters)
{
    const tl_object *own = tl_object_get(module, "_parameters"), *buffers = tl_object_get(module, "_buffers"),
                    *children = tl_object_get(module, "_modules");

    for (size_t i = 0; own && i < own->count; i += 2) {
        if (own->items[i + 1]->kind == TL_SCALAR)
            continue;
        tl_object *tensor =
            tl_object_set(ctx, state, name_at(ctx, prefix, own, i), own->items[i + 1]->items[0]);
        if (!holds(parameters, tensor))
            tl_object_append(ctx, parameters, tensor);
    }

    for (size_t i = 0; buffers && i < buffers->count; i += 2)
        if (!holds(temporary_names(module), buffers->items[i]))
            tl_object_set(ctx, state, name_at(ctx, prefix, buffers, i), buffers->items[i + 1]);
    for (size_t i = 0; children && i < children->count; i += 2)
        tl_module_list(ctx, children->items[i + 1], name_at(ctx, prefix, children, i), state, parameters);
}
