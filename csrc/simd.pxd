# Two loops over doubles, each compiled for the baseline and for AVX2. A module calls choose_simd() once, as it loads.

from libc.stdint cimport int64_t

cdef extern from *:
    """
    typedef double fastrl_lanes __attribute__((vector_size(32), aligned(8), may_alias));
    #define FASTRL_LOOPS(kind, ...)                                                                                \\
        static __VA_ARGS__ double dot_##kind(const double* x, const double* y, int64_t n) {                        \\
            fastrl_lanes a = {0}, b = {0};                                                                         \\
            int64_t k = 0;                                                                                         \\
            for (; k + 8 <= n; k += 8) {                                                                           \\
                __builtin_prefetch(x + k + 512);                                                                   \\
                a += *(const fastrl_lanes*)(x + k) * *(const fastrl_lanes*)(y + k);                                \\
                b += *(const fastrl_lanes*)(x + k + 4) * *(const fastrl_lanes*)(y + k + 4);                        \\
            }                                                                                                      \\
            a += b;                                                                                                \\
            double total = (a[0] + a[2]) + (a[1] + a[3]);                                                          \\
            for (; k < n; k++) total += x[k] * y[k];                                                               \\
            return total;                                                                                          \\
        }                                                                                                          \\
        static __VA_ARGS__ void subtract_##kind(double* restrict y, double a, const double* restrict x, int64_t n) { \\
            for (int64_t k = 0; k < n; k++) y[k] -= a * x[k];                                                      \\
        }
    FASTRL_LOOPS(baseline, )
    static double (*dot)(const double*, const double*, int64_t) = dot_baseline;
    static void (*subtract)(double*, double, const double*, int64_t) = subtract_baseline;
    #ifdef __x86_64__
    FASTRL_LOOPS(avx2, __attribute__((target("avx2,fma"))))
    static void choose_simd(void) {
        if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) dot = dot_avx2, subtract = subtract_avx2;
    }
    #else
    static void choose_simd(void) {}
    #endif
    """
    double dot(const double* x, const double* y, int64_t n) noexcept nogil
    void subtract(double* y, double a, const double* x, int64_t n) noexcept nogil  # y -= a * x
    void choose_simd()
