// Counts the distinct words of standard input, whatever their case.
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define BUCKETS 65536

struct word {
    struct word *next;
    char text[64];
};

static struct word *table[BUCKETS];

static unsigned hash(const char *text) {
    unsigned sum = 0;
    while (*text)
        sum += *text++;
    return sum % BUCKETS;
}

struct word *lookup(const char *text) {
    for (struct word *word = table[hash(text)]; word; word = word->next)
        if (strcmp(word->text, text) == 0)
            return word;
    return NULL;
}

int add(const char *text) {
    if (lookup(text))
        return 0;
    struct word *word = malloc(sizeof *word);
    strcpy(word->text, text);
    word->next = table[hash(text)];
    table[hash(text)] = word;
    return 1;
}

int main(void) {
    char text[64];
    int distinct = 0;
    while (scanf("%63s", text) == 1) {
        for (char *letter = text; *letter; letter++)
            *letter = tolower((unsigned char)*letter);
        distinct += add(text);
    }
    printf("%d distinct words\n", distinct);
}
