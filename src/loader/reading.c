#include "loader/reading.h"

#include "parallel/comm.h"

void tl_reading_join(tl_reading *reading, const tl_reading *other)
{
    for (int part = 0; part < TL_PARTS; part++)
        reading->checksums[part] += other->checksums[part];

    bool other_found_first = other->damage.kind && (!reading->damage.kind || other->passed < reading->passed);
    if (other_found_first) {
        reading->damage = other->damage;
        reading->passed = other->passed;
    }
}

/* A reading travels as a row of doubles, so that a sum over the ranks fills it in. */
enum {
    TIME,
    SCREENED,
    REGIONAL_CHECKSUM,
    GLOBAL_CHECKSUM,
    DAMAGE_KIND,
    DAMAGE_PART,
    DAMAGE_VARIABLE,
    DAMAGE_TIME,
    DAMAGE_VALUE,
    DAMAGE_EXPECTED,
    PASSED,
    COLUMNS
};

static void pack(const tl_reading *reading, double row[COLUMNS])
{
    row[TIME] = (double)reading->time;
    row[SCREENED] = reading->made;
    row[REGIONAL_CHECKSUM] = reading->checksums[TL_REGION];
    row[GLOBAL_CHECKSUM] = reading->checksums[TL_GLOBE];
    row[DAMAGE_KIND] = reading->damage.kind;
    row[DAMAGE_PART] = reading->damage.part;
    row[DAMAGE_VARIABLE] = reading->damage.variable;
    row[DAMAGE_TIME] = (double)reading->damage.time;
    row[DAMAGE_VALUE] = reading->damage.value;
    row[DAMAGE_EXPECTED] = reading->damage.expected;
    row[PASSED] = reading->passed;
}

static tl_reading unpack(const double row[COLUMNS])
{
    return (tl_reading){.time = (int64_t)row[TIME],
                        .made = row[SCREENED] > 0,
                        .checksums = {[TL_REGION] = (uint32_t)row[REGIONAL_CHECKSUM],
                                      [TL_GLOBE] = (uint32_t)row[GLOBAL_CHECKSUM]},
                        .damage = {.kind = (tl_damage_kind)row[DAMAGE_KIND],
                                   .part = (int)row[DAMAGE_PART],
                                   .variable = (int)row[DAMAGE_VARIABLE],
                                   .time = (int64_t)row[DAMAGE_TIME],
                                   .value = row[DAMAGE_VALUE],
                                   .expected = row[DAMAGE_EXPECTED]},
                        .passed = (int)row[PASSED]};
}

void tl_reading_share(tl_ctx *ctx, tl_reading *readings, size_t count)
{
    if (tl_comm_own().size == 1)
        return;

    tl_scope scope = tl_scope_open(ctx);
    double *rows = TL_NEW(ctx, double, count * COLUMNS);
    for (size_t i = 0; i < count; i++)
        pack(&readings[i], rows + i * COLUMNS);
    tl_comm_sum(ctx, rows, count * COLUMNS);
    for (size_t i = 0; tl_ok(ctx) && i < count; i++)
        readings[i] = unpack(rows + i * COLUMNS);
    tl_scope_close(ctx, scope);
}
