/* usage: dump_forecast CKPT DATE STEPS MEMBERS FILE [key=value]...
 * Writes a forecast as floats, [step][member][output][point], and prints the names of the outputs. */
#include <tlkit.h>

#include <stdlib.h>

static void check(tlkit_status status)
{
    if (status != TLKIT_OK) {
        fprintf(stderr, "%s\n", tlkit_error_message());
        exit((int)status);
    }
}

int main(int argc, char **argv)
{
    tlkit_forecast_options options = {.size = sizeof options,
                                      .checkpoint = argv[1],
                                      .overrides = (const char *const *)argv + 6,
                                      .n_overrides = (size_t)argc - 6,
                                      .members = strtoul(argv[4], NULL, 10)};
    tlkit_forecast *forecast;
    int64_t start;
    check(tlkit_time_parse(argv[2], &start));
    check(tlkit_forecast_open(&options, &forecast));
    check(tlkit_forecast_start_from_datasets(forecast, start));

    const tlkit_model_info *model = tlkit_forecast_get_info(forecast);
    for (size_t o = 0; o < model->n_outputs; o++)
        puts(model->variables[model->n_forcings + o]->name);

    size_t count = model->n_outputs * model->domains[0]->points->count;
    float *outputs = calloc(count, sizeof *outputs);
    FILE *file = fopen(argv[5], "wb");
    for (long step = strtol(argv[3], NULL, 10); step > 0; step--) {
        check(tlkit_forecast_step(forecast));
        for (size_t member = 0; member < options.members; member++) {
            check(tlkit_forecast_read(forecast, member, outputs, count));
            fwrite(outputs, sizeof *outputs, count, file);
        }
    }

    free(outputs);
    tlkit_forecast_close(forecast);
    return fclose(file);
}
