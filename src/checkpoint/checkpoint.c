#include "checkpoint/checkpoint.h"

tl_checkpoint_tensor *tl_checkpoint_entry(const tl_checkpoint *checkpoint, const char *parameter)
{
    const json_t *position = json_object_get(checkpoint->index, parameter);
    return position ? &checkpoint->entries[json_integer_value(position)] : NULL;
}

void tl_checkpoint_add(tl_checkpoint *checkpoint, tl_checkpoint_tensor entry)
{
    if (entry.parameter)
        json_object_set_new_nocheck(checkpoint->index, entry.parameter,
                                    json_integer((json_int_t)checkpoint->n_entries));
    checkpoint->entries[checkpoint->n_entries++] = entry;
}
