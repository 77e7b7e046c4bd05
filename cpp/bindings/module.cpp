// The extension module. CMake names it after the instruction set that it is built for.
#include "bindings/convert.hpp"

PYBIND11_MODULE(HATMATRIX_MODULE, module) {
  using hatmatrix::bindings::Topic;
  for (const Topic* topic = Topic::first; topic != nullptr; topic = topic->next) {
    pybind11::module_ submodule = module.def_submodule(topic->name);
    topic->bind(submodule);
  }
}
