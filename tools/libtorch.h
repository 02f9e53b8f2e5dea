/* libtorch.h: a command loads the shim, and with it libtorch, at its first call of one of shim.h's functions.
 * Loading takes ten times as long as the rest of starting, and several commands never need it. */
#pragma once

/* `after_loading` will run on the thread that has loaded it, before any call goes on. */
void tl_libtorch_on_load(void (*after_loading)(void));
/* Loads it now, unless it is there. If it cannot be loaded, the process ends with the system's message. */
void tl_libtorch_load(void);
