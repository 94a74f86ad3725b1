/* A host that links leasedog, starts an engine, and only then loads a plugin: the shared object
 * named by its argument, whose main() it calls. */
#include <dlfcn.h>
#include <leasedog.h>
#include <stdio.h>

int main(int argc, char **argv) {
  leasedog_engine *engine;
  if (argc != 2 || leasedog_open(NULL, &engine) != LEASEDOG_OK) return 1;
  void *plugin = dlopen(argv[1], RTLD_NOW);
  if (plugin == NULL) fprintf(stderr, "%s\n", dlerror());
  int status = plugin != NULL ? ((int (*)(void))dlsym(plugin, "main"))() : 1;
  leasedog_close(engine);
  return status;
}
