/* What the C tests share: checks, patterns of bytes, and a table of named cases. */
#pragma once
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))
#define CHECK(holds) ((holds) ? (void)0 : fail(__FILE__, __LINE__, #holds))
#define CASE(name) {#name, name}

struct test_case {
    const char *name;
    void (*run)(void);
};

static inline _Noreturn void fail(const char *file, int line, const char *what) {
    fprintf(stderr, "%s:%d: not %s\n", file, line, what);
    _Exit(1);
}

static inline uint8_t byte_at(int seed, size_t i) { return (uint8_t)(seed * 31 + i + (i >> 8) * 7 + (i >> 16)); }

static inline uint8_t *pattern(size_t size, int seed) {
    uint8_t *bytes = malloc(size + 1);
    for (size_t i = 0; i < size; i++) bytes[i] = byte_at(seed, i);
    return bytes;
}

/* Whether bytes `from` to `to` are those of the pattern. */
static inline int has_pattern(const uint8_t *bytes, size_t from, size_t to, int seed) {
    for (size_t i = from; i < to; i++)
        if (bytes[i] != byte_at(seed, i)) return 0;
    return 1;
}

static inline int is_pattern(const void *bytes, size_t size, int seed) { return has_pattern(bytes, 0, size, seed); }
