// The sweep's cases in host memory, on MPI. Start it with mpirun.
#include <mpi.h>

#include "host.h"

namespace {

class Mpi : public HostLibrary {
 public:
  using HostLibrary::HostLibrary;

 private:
  // MPI's default handler ends the job at any error.
  void call(const Trial& t, Operands o, unsigned) override {
    const MPI_Comm world = MPI_COMM_WORLD;
    const int n = t.recipe.length(), rank = t.recipe.rank;
    switch (t.test) {
      case kBarrier:
        MPI_Barrier(world);
        break;
      case kAllReduce:
        MPI_Allreduce(o.source, o.target, n, MPI_FLOAT, MPI_SUM, world);
        break;
      case kAllGather:
        MPI_Allgather(o.source, n, MPI_FLOAT, o.target, n, MPI_FLOAT, world);
        break;
      case kReduceScatter:
        MPI_Reduce_scatter_block(o.source, o.target, n, MPI_FLOAT, MPI_SUM, world);
        break;
      case kAllToAll:
        MPI_Alltoall(o.source, n, MPI_FLOAT, o.target, n, MPI_FLOAT, world);
        break;
      case kBroadcast:
        MPI_Bcast(o.target, n, MPI_FLOAT, 0, world);
        break;
      case kRoundTrip:
        if (rank == 0) MPI_Send(o.source, n, MPI_FLOAT, 1, 0, world);
        if (rank < 2) MPI_Recv(o.target, n, MPI_FLOAT, 1 - rank, 0, world, MPI_STATUS_IGNORE);
        if (rank == 1) MPI_Send(o.source, n, MPI_FLOAT, 0, 0, world);
        break;
      case kSend:
        if (rank == 0) MPI_Ssend(o.source, n, MPI_FLOAT, 1, 0, world);
        MPI_Recv(o.target, n, MPI_FLOAT, 1 - rank, 0, world, MPI_STATUS_IGNORE);
        if (rank == 1) MPI_Ssend(o.source, n, MPI_FLOAT, 0, 0, world);
        break;
      default:
        die("MPI has no such call");
    }
  }
};

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(nullptr, nullptr);
  int rank, ranks, length;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  char version[MPI_MAX_LIBRARY_VERSION_STRING];
  MPI_Get_library_version(version, &length);
  Job job(argc, argv, rank, ranks);
  Mpi library(job);
  Sweep(job, library).run(std::string(version, std::strcspn(version, ",\n\"\\")));
  MPI_Finalize();
}
