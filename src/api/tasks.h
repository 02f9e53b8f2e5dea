/* tasks.h: the kinds of model that the commands and the public API can train. */
#pragma once
#include "train/task.h"

/* For the functions of train/stages.h. It ends with NULL. */
extern const tl_task *const tl_tasks[];
