/* Fixed-point features for a peer on a core without a multiplier: five statistics and BANDS FFT bands per channel.
 * Define WINDOW, CHANNELS, BANDS (8, or 0 for no FFT), FFT_SIZE (the power of two from WINDOW up), and
 * SINES (256 * sin(2 * pi * i / FFT_SIZE) for i <= FFT_SIZE / 4, at most 255). */
#include <stdint.h>

#define HALF (FFT_SIZE / 2)
#define QUARTER (FFT_SIZE / 4)

static int32_t get_magnitude(int32_t value) { return value < 0 ? -value : value; }

/* 256 * log2(value), linear between powers of two. It fits 16 bits, and keeps the order that a tree compares. */
static int compute_log2(uint32_t value) {
    int exponent = 31;
    if (!value) return -256;
    for (; !(value >> 31); value <<= 1) exponent--;
    return exponent * 256 + (int)(value >> 23 & 255);
}

#if BANDS
static const uint8_t sines[] = {SINES};

typedef struct {
    int32_t re, im;
} complex_t;

/* Multiplies by exp(-2 * pi * i * index / FFT_SIZE), for index < HALF. Four products share one loop over 8 bits. */
static inline complex_t rotate(int32_t re, int32_t im, int index) {
    int32_t sum_re = 128, sum_im = 128;
    if (index >= QUARTER) {
        int32_t previous_re = re;
        re = im, im = -previous_re, index -= QUARTER;
    }
    if (!index) return (complex_t){re, im};
    for (unsigned sine = sines[index], cosine = sines[QUARTER - index]; sine | cosine; sine >>= 1, cosine >>= 1) {
        if (cosine & 1) sum_re += re, sum_im += im;
        if (sine & 1) sum_re += im, sum_im -= re;
        re += re, im += im;
    }
    return (complex_t){sum_re >> 8, sum_im >> 8};
}

/* An in-place FFT of HALF complex values. Each stage halves them, so none overflows. */
static void compute_fft(int16_t *values) {
    for (int i = 1, j = 0; i < HALF; i++) {
        int bit = HALF / 2;
        for (; j & bit; bit >>= 1) j ^= bit;
        j ^= bit;
        for (int part = 0; i < j && part < 2; part++) {
            int16_t saved = values[2 * i + part];
            values[2 * i + part] = values[2 * j + part], values[2 * j + part] = saved;
        }
    }
    for (int size = 2, step = HALF; size < FFT_SIZE; size *= 2, step /= 2)
        for (int offset = 0, index = 0; offset < size; offset += 2, index += step)
            for (int16_t *a = values + offset; a < values + FFT_SIZE; a += 2 * size) {
                int16_t *b = a + size;
                complex_t product = rotate(b[0], b[1], index);
                b[0] = (a[0] - product.re) >> 1, b[1] = (a[1] - product.im) >> 1;
                a[0] = (a[0] + product.re) >> 1, a[1] = (a[1] + product.im) >> 1;
            }
}

static uint32_t estimate_modulus(int32_t re, int32_t im) {
    re = get_magnitude(re), im = get_magnitude(im);
    return re > im ? re + (im >> 1) : im + (re >> 1);
}

/* The spectrum of FFT_SIZE real values, from one FFT of half that size. One channel is transformed in place. */
static void compute_bands(int16_t *samples, int32_t mean, int32_t range, int16_t *features) {
    int16_t buffer[CHANNELS > 1 ? FFT_SIZE : 1], *values = CHANNELS > 1 ? buffer : samples;
    uint32_t sums[BANDS];
    int shift = 0;
    while (shift < 16 && range << shift < 1 << 15) shift++;
    for (int t = 0; t < FFT_SIZE; t++)
        values[t] = t < WINDOW ? (int32_t)((uint32_t)(samples[t * CHANNELS] - mean) << shift) >> 2 : 0;
    compute_fft(values);
    for (int band = 0; band < BANDS; band++) sums[band] = 0;
    for (unsigned k = 1; k <= QUARTER; k++) {
        const int16_t *a = values + 2 * k, *b = values + FFT_SIZE - 2 * k;
        complex_t even = {a[0] + b[0], a[1] - b[1]}, odd = rotate(a[1] + b[1], b[0] - a[0], k);
        sums[(k - 1) / (HALF / BANDS)] += estimate_modulus(even.re + odd.re, even.im + odd.im);
        if (k < QUARTER) sums[(HALF - k - 1) / (HALF / BANDS)] += estimate_modulus(even.re - odd.re, even.im - odd.im);
    }
    for (int band = 0; band < BANDS; band++) features[band] = compute_log2(sums[band]) - 256 * shift;
}
#endif

/* `window` is sample-major. With one channel and BANDS, it holds FFT_SIZE values and is overwritten. */
void compute_features(int16_t *window, int16_t *features) {
    for (int channel = 0; channel < CHANNELS; channel++, features += 5 + BANDS) {
        int16_t *samples = window + channel, *end = samples + WINDOW * CHANNELS;
        int32_t sum = 0, low = *samples, high = *samples, previous = *samples;
        uint32_t deviation = 0, variation = 0;
        for (const int16_t *sample = samples; sample < end; previous = *sample, sample += CHANNELS) {
            sum += *sample, variation += get_magnitude(*sample - previous);
            if (*sample < low) low = *sample;
            if (*sample > high) high = *sample;
        }
        int32_t mean = sum / WINDOW;
        for (const int16_t *sample = samples; sample < end; sample += CHANNELS)
            deviation += get_magnitude(*sample - mean);
        features[0] = mean, features[1] = compute_log2(deviation), features[2] = low, features[3] = high;
        features[4] = compute_log2(variation);
#if BANDS
        compute_bands(samples, mean, high - low, features + 5);
#endif
    }
}
