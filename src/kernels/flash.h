/* flash.h: window attention by libtorch's flash attention, which only GPUs have. For window.c. */
#pragma once
#include "kernels/attention.h"

/* It takes bfloat16, and heads of up to 256 channels in multiples of 8. */
bool tl_flash_takes(const tl_workspace *w, tl_window window, tl_operands x);
tl_matrix tl_flash_forward(tl_workspace *w, tl_window window, tl_operands x, bool kept);
void tl_flash_backward(tl_workspace *w, tl_window window, tl_operands x, tl_matrix log_sums, tl_operands d);
/* Whether it has kernels for heads of so many channels. */
bool tl_flash_takes_heads(int64_t width);
