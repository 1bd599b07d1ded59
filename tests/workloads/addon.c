// A Node-API addon that is built without frame pointers, and uses the register for other things.

typedef void *pointer;
int napi_create_function(pointer, const char *, long, pointer (*)(pointer, pointer), pointer, pointer *);

__attribute__((noinline)) static long addon_leaf(long turns) {
  volatile long hash = 1;
  for (long i = 0; i < turns; i++) hash = hash * 31 + i;
  return hash;
}

__attribute__((noinline)) static long addon_middle(long turns) {
  // Pages that are never touched lie between this frame and its caller's.
  volatile char buffer[40000];
  buffer[0] = 1;
#ifdef __x86_64__
  __asm__ volatile("mov $7, %%rbp" ::: "rbp");
#endif
  return addon_leaf(turns) + buffer[0];
}

static pointer addon_entry(pointer env, pointer info) {
  volatile long turns = 1000000;
  turns = addon_middle(turns);
  return 0;
}

pointer napi_register_module_v1(pointer env, pointer exports) {
  pointer function;
  napi_create_function(env, "work", 4, addon_entry, 0, &function);
  return function;
}
