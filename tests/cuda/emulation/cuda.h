// What generated CUDA C needs in order to compile, unchanged, for a CPU. Like NVRTC, it includes
// nothing. threads.cpp runs the threads.
struct Index { unsigned x; };
extern "C" {
extern Index threadIdx, blockIdx;
void __syncthreads();
double shuffle_xor(double value, int lanes);
void* __cvta_global_to_generic(unsigned long address);
void fail(const char* why);
}

#define __global__
#define __device__ static
#define __noinline__
#define __shared__ static  // Blocks run one at a time.
#define __launch_bounds__(threads)

template <class T> static T __shfl_xor_sync(unsigned mask, T value, int lanes) {
  if (mask != 0xffffffffu || lanes >= 32) fail("a shuffle that is not of one whole warp");
  double bits = 0;  // A conversion would round a long integer.
  __builtin_memcpy(&bits, &value, sizeof value);
  bits = shuffle_xor(bits, lanes);
  __builtin_memcpy(&value, &bits, sizeof value);
  return value;
}

static inline double __longlong_as_double(long long bits) {
  double value;
  __builtin_memcpy(&value, &bits, sizeof value);
  return value;
}

static inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
static inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }

#define OVERLOAD(name, T, suffix) \
  template <class... More> static T name(T x, More... more) { \
    return __builtin_##name##suffix(x, more...); \
  }
#define MATH(name) OVERLOAD(name, float, f) OVERLOAD(name, double, )
MATH(fabs) MATH(floor) MATH(sqrt) MATH(exp) MATH(expm1) MATH(log) MATH(log1p) MATH(tanh)
MATH(erf) MATH(sin) MATH(cos) MATH(rint) MATH(pow) MATH(fma)
