/* The firmware of signal_to_firmware.py: one push for each accelerometer sample. */
#include <stdio.h>
#include "machine.h"

static int read_sensor(int *x, int *y, int *z) { return scanf("%d %d %d", x, y, z) == 3; }

int main(void)
{
    static const char *const names[] = machine_CLASS_NAMES;
    static machine_stream_t stream;
    int x, y, z;
    machine_stream_init(&stream);
    while (read_sensor(&x, &y, &z)) {
        machine_input_t sample[machine_CHANNELS];
        sample[machine_INPUT_X] = machine_ENCODE_X(x);
        sample[machine_INPUT_Y] = machine_ENCODE_Y(y);
        sample[machine_INPUT_Z] = machine_ENCODE_Z(z);
        int result = machine_push(&stream, sample, 0);
        if (result != machine_PENDING) puts(names[result]);
    }
    return 0;
}
