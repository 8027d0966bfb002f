# Loops over doubles, each compiled for the baseline and for AVX2. A module calls choose_simd() once, as it loads.

from libc.stdint cimport int64_t

cdef extern from *:
    """
    typedef double fastrl_lanes __attribute__((vector_size(32), aligned(8), may_alias));
    static inline __attribute__((always_inline)) void dots(int rows, const double* x, const double* y, int64_t n, double* out) {
        fastrl_lanes a[4] = {{0}}, b[4] = {{0}};
        int64_t k = 0;
        for (; k + 8 <= n; k += 8)
            #pragma GCC unroll 4
            for (int r = 0; r < rows; r++) {
                if (rows == 1) __builtin_prefetch(x + k + 256);
                if (rows == 1 && k % 256 == 248) __builtin_prefetch(x + k + 4096); /* starts a later page early */
                a[r] += *(const fastrl_lanes*)(x + r * n + k) * *(const fastrl_lanes*)(y + k);
                b[r] += *(const fastrl_lanes*)(x + r * n + k + 4) * *(const fastrl_lanes*)(y + k + 4);
            }
        #pragma GCC unroll 4
        for (int r = 0; r < rows; r++) {
            fastrl_lanes sum = a[r] + b[r];
            double total = (sum[0] + sum[2]) + (sum[1] + sum[3]);
            for (int64_t j = k; j < n; j++) total += x[r * n + j] * y[j];
            out[r] = total;
        }
    }
    #define FASTRL_LOOPS(kind, ...)                                                                                  \\
        static __VA_ARGS__ double dot_##kind(const double* x, const double* y, int64_t n) {                          \\
            double total;                                                                                            \\
            dots(1, x, y, n, &total);                                                                                \\
            return total;                                                                                            \\
        }                                                                                                            \\
        static __VA_ARGS__ void dot4_##kind(const double* x, const double* y, int64_t n, double* out) {              \\
            dots(4, x, y, n, out);                                                                                   \\
        }                                                                                                            \\
        static __VA_ARGS__ void subtract_##kind(double* restrict y, double a, const double* restrict x, int64_t n) { \\
            for (int64_t k = 0; k < n; k++) y[k] -= a * x[k];                                                        \\
        }
    FASTRL_LOOPS(baseline, )
    static double (*dot)(const double*, const double*, int64_t) = dot_baseline;
    static void (*dot4)(const double*, const double*, int64_t, double*) = dot4_baseline;
    static void (*subtract)(double*, double, const double*, int64_t) = subtract_baseline;
    #ifdef __x86_64__
    FASTRL_LOOPS(avx2, __attribute__((target("avx2,fma"))))
    static void choose_simd(void) {
        if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
            dot = dot_avx2, dot4 = dot4_avx2, subtract = subtract_avx2;
    }
    #else
    static void choose_simd(void) {}
    #endif
    """
    double dot(const double* x, const double* y, int64_t n) noexcept nogil
    # `dot` of four consecutive rows of length n. Memory serves four streams sooner than one.
    void dot4(const double* x, const double* y, int64_t n, double* out) noexcept nogil
    void subtract(double* y, double a, const double* x, int64_t n) noexcept nogil  # y -= a * x
    void choose_simd()
