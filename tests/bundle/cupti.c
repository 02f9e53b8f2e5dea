/* A stand-in for CUPTI, with its real header. At a flush it delivers a few records, in the newest layouts
 * that it knows, and only of the kinds that were enabled. With CUPTI_REFUSES set, none can be enabled. */
#include <cupti_activity.h>
#include <stdlib.h>
#include <string.h>

#if CUDA_VERSION >= 13000
typedef CUpti_ActivityKernel10 kernel_record;
typedef CUpti_ActivityMemcpy6 copy_record;
#else
typedef CUpti_ActivityKernel9 kernel_record;
typedef CUpti_ActivityMemcpy5 copy_record;
#endif

typedef union {
    CUpti_Activity any;
    kernel_record kernel;
    copy_record copy;
    CUpti_ActivityMemset4 fill;
} record;

/* Times are in milliseconds. */
#define SPAN(from, to) .start = (from) * 1000000ULL, .end = (to) * 1000000ULL
#define KERNEL(from, to, text)                                                                               \
    {                                                                                                        \
        .kernel = { CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, SPAN(from, to), .name = text }                    \
    }
#define COPY(from, to, way)                                                                                  \
    {                                                                                                        \
        .copy = { CUPTI_ACTIVITY_KIND_MEMCPY, CUPTI_ACTIVITY_MEMCPY_KIND_##way, SPAN(from, to) }             \
    }

static const record records[] = {
    KERNEL(900, 950, "before_the_step"),
    KERNEL(1000, 1100, "_Z24attention_sources_kernel16tl_attention_jobll"),
    KERNEL(1100, 1400, "nvjet_tst_128x256_64x4_2x1_v_bz_coopA_TNT"),
    KERNEL(1350, 1500, "_Z24attention_sources_kernel16tl_attention_jobll"),
    KERNEL(1550, 0, "unfinished"),
    COPY(1000, 1900, HTOD),
    COPY(1600, 1620, DTOD),
    {.fill = {CUPTI_ACTIVITY_KIND_MEMSET, SPAN(1700, 1710)}},
    KERNEL(2000, 2100, "after_the_step"),
};

static CUpti_BuffersCallbackRequestFunc request;
static CUpti_BuffersCallbackCompleteFunc complete;
static char enabled[CUPTI_ACTIVITY_KIND_COUNT];

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc on_request,
                                           CUpti_BuffersCallbackCompleteFunc on_completion)
{
    request = on_request;
    complete = on_completion;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind)
{
    enabled[kind] = 1;
    return getenv("CUPTI_REFUSES") ? CUPTI_ERROR_NOT_INITIALIZED : CUPTI_SUCCESS;
}

CUptiResult cuptiGetResultString(CUptiResult result, const char **text)
{
    *text = result == CUPTI_ERROR_NOT_INITIALIZED ? "CUPTI_ERROR_NOT_INITIALIZED" : "another result";
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityFlushAll(uint32_t flag)
{
    (void)flag;
    uint8_t *buffer;
    size_t bytes, most_records, used = 0;
    request(&buffer, &bytes, &most_records);
    for (size_t i = 0; i < sizeof records / sizeof *records; i++) {
        if (!enabled[records[i].any.kind] || used + sizeof *records > bytes)
            continue;
        memcpy(buffer + used, &records[i], sizeof *records);
        used += sizeof *records;
    }
    complete(NULL, 0, buffer, bytes, used);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNextRecord(uint8_t *buffer, size_t valid_bytes, CUpti_Activity **current)
{
    uint8_t *next = *current ? (uint8_t *)*current + sizeof *records : buffer;
    *current = (CUpti_Activity *)next;
    return next < buffer + valid_bytes ? CUPTI_SUCCESS : CUPTI_ERROR_MAX_LIMIT_REACHED;
}
