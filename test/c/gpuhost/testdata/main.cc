// Runs the case that the arguments name, as one of 2 PEs.
#include "memsets.h"
#include "pointers.h"
#include "resets.h"

int main(int argc, char** argv) {
  const std::string name = argc > 1 ? argv[1] : "";
  if (name == "pointers") {
    pointers::run();
  } else if (name == "no-gpu") {
    pointers::run_without_gpu();
  } else if (name == "memsets") {
    memsets::run();
  } else {
    CHECK(name == "reset" && argc == 3);
    resets::run(argv[2]);
  }
}
