/* module.h: torch.nn.Module objects. PyTorch keeps members in the order in which they are added. */
#pragma once
#include "formats/pickle_objects.h"

/* `attributes` is a JSON object or NULL. */
tl_object *tl_module(tl_ctx *ctx, const char *path, const json_t *attributes);
/* Returns the child. */
tl_object *tl_module_add(tl_ctx *ctx, tl_object *module, const char *name, tl_object *child);
/* The same at a dotted path, whose other parts name modules that are there already. */
void tl_module_add_at(tl_ctx *ctx, tl_object *module, const char *path, tl_object *child);
/* Adds the child under the next number, as a ModuleList does. */
void tl_module_append(tl_ctx *ctx, tl_object *module, tl_object *child);
/* A ModuleDict with one child, or with none if that is NULL. */
tl_object *tl_module_dict(tl_ctx *ctx, const char *name, tl_object *child);
/* The tensor may be NULL, for None. */
void tl_module_parameter(tl_ctx *ctx, tl_object *module, const char *name, tl_object *tensor);
void tl_module_buffer(tl_ctx *ctx, tl_object *module, const char *name, tl_object *tensor);
/* A buffer that Module.state_dict() leaves out. */
void tl_module_temporary_buffer(tl_ctx *ctx, tl_object *module, const char *name, tl_object *tensor);

/* Adds what Module.state_dict() gives to a dictionary, and the tensors of Module.parameters() to a list. */
void tl_module_list(tl_ctx *ctx, const tl_object *module, const char *prefix, tl_object *state,
                    tl_object *parameters);
