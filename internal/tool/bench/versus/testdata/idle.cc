// A program of the sweep whose library does nothing.
#include "../programs/sweep/host.h"

class Idle : public HostLibrary {
  using HostLibrary::HostLibrary;
  void call(const Trial&, Operands, unsigned) override {}
};

int main(int argc, char** argv) {
  Job job(argc, argv);
  Idle library(job);
  Sweep(job, library).run("idle");
}
