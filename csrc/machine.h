/* What Cython cannot say: prefetching, a lock, vectors, and choosing vector instructions at run time. */
#include <sched.h>
#include <stdint.h>

/* Without the empty asm, GCC takes a function that only prefetches to have no effect, and drops its calls. */
#define prefetch(address) do { __builtin_prefetch(address); __asm__ volatile(""); } while (0)
#define high_product(a, b) ((uint64_t)(((unsigned __int128)(a) * (b)) >> 64))

static inline void acquire(int *lock) { while (__atomic_exchange_n(lock, 1, __ATOMIC_ACQUIRE)) sched_yield(); }
static inline void release(int *lock) { __atomic_store_n(lock, 0, __ATOMIC_RELEASE); }

/* A vector of doubles, at any address. Cython takes it for a double, and the C compiler applies + and * to each lane. */
enum { FASTRL_LANES = 4 };
typedef double fastrl_vector __attribute__((vector_size(8 * FASTRL_LANES), aligned(8), may_alias));
#define load_lanes(address) (*(const fastrl_vector *)(address))
#define store_lanes(address, value) (*(fastrl_vector *)(address) = (value))
#define middle_lanes(a, b) ((fastrl_vector){(a)[2], (a)[3], (b)[0], (b)[1]})

/* A function that returns `dispatched` is compiled, with all that it calls, once for each instruction set. */
#if defined(__x86_64__) && defined(__GLIBC__) && __GNUC__ >= 12 && !defined(__clang__)
#define dispatched __attribute__((flatten, target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default"))) void
#define has_avx512() __builtin_cpu_supports("avx512bw")
#else
#define dispatched void
#define has_avx512() 0
#endif
