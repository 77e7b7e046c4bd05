// Reports which builds this CPU can run. It is compiled for the baseline, and without pybind11 so
// that it loads in no time.
#include <Python.h>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

namespace {

#if defined(__x86_64__)
// CPUID is read directly, since __builtin_cpu_supports knows other names in each compiler.
struct Features {
  unsigned ebx = 0;
  unsigned ecx = 0;
};

// None, if the CPU has no such leaf.
Features features(unsigned leaf) {
  Features found;
  unsigned eax = 0;
  unsigned edx = 0;
  __get_cpuid_count(leaf, 0, &eax, &found.ebx, &found.ecx, &edx);
  return found;
}

bool has_all(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

// The registers that the operating system saves when it switches threads.
unsigned saved_registers() {
  if (!has_all(features(1).ecx, bit_XSAVE | bit_OSXSAVE)) return 0;
  unsigned low = 0;
  asm volatile("xgetbv" : "=a"(low) : "c"(0) : "edx");
  return low;
}

// Each level has all that the compiler may use under the -march of its name.
bool runs_x86_64_v2() {
  return has_all(features(1).ecx,
                 bit_SSE3 | bit_SSSE3 | bit_SSE4_1 | bit_SSE4_2 | bit_POPCNT | bit_CMPXCHG16B) &&
         has_all(features(0x80000001).ecx, bit_LAHF_LM);
}

bool runs_x86_64_v3() {
  constexpr unsigned kXmmAndYmm = 0b110;
  return runs_x86_64_v2() && has_all(saved_registers(), kXmmAndYmm) &&
         has_all(features(1).ecx, bit_AVX | bit_FMA | bit_F16C | bit_MOVBE) &&
         has_all(features(7).ebx, bit_AVX2 | bit_BMI | bit_BMI2) &&
         has_all(features(0x80000001).ecx, bit_LZCNT);
}

// macOS saves these registers only once a thread has used them, so there this errs towards AVX2.
bool runs_x86_64_v4() {
  constexpr unsigned kMasksAndZmm = 0b1110'0000;
  return runs_x86_64_v3() && has_all(saved_registers(), kMasksAndZmm) &&
         has_all(features(7).ebx,
                 bit_AVX512F | bit_AVX512BW | bit_AVX512CD | bit_AVX512DQ | bit_AVX512VL);
}
#endif

PyObject* instruction_sets(PyObject*, PyObject*) {
#if defined(__x86_64__)
  if (runs_x86_64_v4()) return Py_BuildValue("(sss)", "avx512", "avx2", "baseline");
  if (runs_x86_64_v3()) return Py_BuildValue("(ss)", "avx2", "baseline");
#endif
  return Py_BuildValue("(s)", "baseline");
}

PyMethodDef methods[] = {{"instruction_sets", instruction_sets, METH_NOARGS, nullptr}, {}};
PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, "_probe", nullptr, 0, methods, nullptr, nullptr, nullptr, nullptr};

}  // namespace

// NOLINTNEXTLINE(bugprone-reserved-identifier): Python derives the name from the module's
PyMODINIT_FUNC PyInit__probe() { return PyModule_Create(&definition); }
