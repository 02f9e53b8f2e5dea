/* checksums.h: the codecs that add a checksum to a chunk. */
#pragma once
#include "base/file.h"
#include "formats/codecs/codec.h"

enum { TL_CHECKSUM_BYTES = 4 };

/* Returns the bytes without their checksum, or none if it does not fit them. */
tl_bytes tl_checksum_strip(const tl_codec *codec, tl_bytes bytes);
