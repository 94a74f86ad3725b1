/* Preloaded, answers every look-up of a name from the file at $STUB_RESOLVER: a delay in ms, then
 * IP addresses. It appends a line to $STUB_RESOLVER_LOG for each, and never asks DNS. */
#include <dlfcn.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void note_lookup(const char *name) {
  const char *path = getenv("STUB_RESOLVER_LOG");
  FILE *log = path != NULL ? fopen(path, "ae") : NULL;
  if (log == NULL) return;
  fprintf(log, "%s\n", name);
  fclose(log);
}

int getaddrinfo(const char *name, const char *service, const struct addrinfo *req,
                struct addrinfo **pai) {
  __typeof__(getaddrinfo) *real = (__typeof__(getaddrinfo) *)dlsym(RTLD_NEXT, "getaddrinfo");
  struct addrinfo numeric = *req;
  numeric.ai_flags |= AI_NUMERICHOST;
  if (req->ai_flags & AI_NUMERICHOST) return real(name, service, req, pai);
  const char *path = getenv("STUB_RESOLVER");
  FILE *answers = path != NULL ? fopen(path, "re") : NULL;
  if (answers == NULL) return EAI_FAIL;
  note_lookup(name);
  char word[64];
  if (fscanf(answers, "%63s", word) == 1) usleep((useconds_t)strtol(word, NULL, 10) * 1000);
  *pai = NULL;
  for (struct addrinfo **end = pai; fscanf(answers, "%63s", word) == 1;) {
    if (real(word, service, &numeric, end) == 0) end = &(*end)->ai_next;
  }
  fclose(answers);
  return *pai != NULL ? 0 : EAI_NONAME;
}
