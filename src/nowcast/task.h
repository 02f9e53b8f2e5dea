/* task.h: a run trains one part of a nowcaster, and carries the others along. */
#pragma once
#include "train/task.h"

extern const tl_task tl_nowcast_task;
