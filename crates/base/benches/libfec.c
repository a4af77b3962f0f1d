// Phil Karn's libfec as Ethernet's Reed-Solomon codes: the baseline of `fec.rs`, and a check on our codec.
//
//   libfec answer SYMBOLS PARITY   For each word on standard input: the parity of its message, one more than the
//                                  symbols corrected or else 0, and any corrected word.
//   libfec time SYMBOLS PARITY     Seconds for each word: to encode, to decode clean, and with the most errors.

#include <fec.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { LONGEST = 544, WORDS = 64, PASSES = 64 };

static void print(const unsigned *symbols, int count) {
    for (int i = 0; i < count; i++) printf("%u ", symbols[i]);
}

static void answer(void *code, int symbols, int parity) {
    for (unsigned word[LONGEST], check[LONGEST];;) {
        for (int i = 0; i < symbols; i++)
            if (scanf("%u", &word[i]) != 1) return;
        encode_rs_int(code, (int *)word, (int *)check);
        print(check, parity);
        int corrected = decode_rs_int(code, (int *)word, NULL, 0);
        printf("%d ", corrected < 0 ? 0 : corrected + 1);
        print(word, corrected < 0 ? 0 : symbols);
    }
}

static void measure(void *code, int symbols, int parity) {
    static int words[WORDS][LONGEST];
    for (int w = 0; w < WORDS; w++)
        for (int i = 0; i < symbols; i++) words[w][i] = rand() % 1024;
    for (int job = 0; job < 3; job++) {
        double seconds = 0;
        for (int pass = 0; pass < PASSES; pass++) {
            int errors = job == 2 ? parity / 2 : 0;
            for (int w = 0; w < WORDS; w++)
                for (int e = 0; e < errors; e++) words[w][(w + 37 * e) % symbols] ^= 1 + rand() % 1023;
            struct timespec start, end;
            clock_gettime(CLOCK_MONOTONIC, &start);
            for (int w = 0; w < WORDS; w++) {
                if (job == 0) encode_rs_int(code, words[w], words[w] + symbols - parity);
                else if (decode_rs_int(code, words[w], NULL, 0) != errors) exit(1);
            }
            clock_gettime(CLOCK_MONOTONIC, &end);
            seconds += end.tv_sec - start.tv_sec + (end.tv_nsec - start.tv_nsec) / 1e9;
        }
        printf("%g ", seconds / WORDS / PASSES);
    }
}

int main(int count, char **arguments) {
    if (count != 4) return 2;
    int symbols = atoi(arguments[2]), parity = atoi(arguments[3]);
    void *code = init_rs_int(10, 0x409, 0, 1, parity, 1023 - symbols);
    (strcmp(arguments[1], "time") == 0 ? measure : answer)(code, symbols, parity);
    return 0;
}
