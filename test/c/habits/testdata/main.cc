// Usage, as 2 PEs: habits (cases FIRST | interleavings SEED COUNT | timeout WAITER | footprint)
#include <nvshmem.h>

#include <vector>

#include "suites.h"

int main(int argc, char** argv) {
  const std::vector<std::string> args(argv + 1, argv + argc);
  setvbuf(stdout, nullptr, _IOLBF, 0);
  start_cuda();
  if (args.at(0) == "footprint") {
    run_footprint();
  } else {
    start_pe();
  }
  if (args[0] == "cases") run_cases(std::stoul(args.at(1)));
  if (args[0] == "interleavings") run_interleavings(std::stoul(args.at(1)), std::stoul(args.at(2)));
  if (args[0] == "timeout") run_timeout(args.at(1));
  watch("the end", 10);
  nvshmem_finalize();
  printf("PE %d passed\n", me);
}
