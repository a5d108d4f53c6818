// A program with no device code. Its arguments are steps: `init` starts HIP, `ask` prints the device's
// ISA, `open=FILE` loads a build of isa_library.hip, and `call=FILE` also has it report.
#include <dlfcn.h>

#include "check.h"

#ifdef PYTHON
// What an interpreter is known by.
extern "C" void Py_Initialize() {}
#endif

int main(int argc, char **argv) {
  for (std::string step : std::vector<std::string>(argv + 1, argv + argc)) {
    if (step == "init") {
      HIP(hipInit(0));
    } else if (step == "ask") {
      hipDeviceProp_t properties;
      HIP(hipGetDeviceProperties(&properties, 0));
      puts(properties.gcnArchName);
    } else {
      void *library = dlopen(("./" + step.substr(5)).c_str(), RTLD_NOW);
      REQUIRE(library != nullptr);
      if (step.rfind("call=", 0) == 0) ((void (*)())dlsym(library, "report"))();
    }
  }
}
