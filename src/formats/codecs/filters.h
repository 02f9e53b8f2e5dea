/* filters.h: the codecs that rearrange a chunk's bytes or change its numbers. They round as NumPy does. */
#pragma once
#include "formats/codecs/codec.h"
#include "formats/codecs/compression.h"

/* Of a delta, a scale and offset, or a cast: whether its types and numbers can be decoded. */
bool tl_filter_is_supported(const tl_codec *codec);
/* Returns the bytes that it has written, or 0 if the input is damaged or does not fit. */
size_t tl_filter_decode(const tl_codec *codec, tl_flow flow);
