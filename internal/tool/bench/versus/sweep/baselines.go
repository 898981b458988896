package sweep

// counterpart returns the case of a peer that stands beside one of warprail's, if there is one. Another
// library always gets the kind of buffers that it is made for.
func counterpart(peer, transport string, c Case) (theirs Case, ok bool) {
	if peer == Own {
		return sibling(c)
	}
	theirs = c
	if c.Interface == Go {
		theirs.Interface = C
	}
	mapped, pair := c.Memory == Device && transport == ipc, c.operation().pair
	switch peer {
	case C:
		return theirs, c.Interface == Go && theirs.exists()
	case OpenMPI:
		theirs.Buffers = Private
		return theirs, c.Memory == Host && (!pair || c.Test == Send)
	case NCCL:
		theirs.Buffers = Private
		if c.Interface == Kernel {
			theirs.Interface = Graph
		}
		return theirs, c.Memory == Device && transport == tcp && c.Test != P && !pair
	case PyTorch:
		theirs.Buffers = Heap
		return theirs, mapped && c.Test == AllReduce && c.Interface == Graph
	case Plain:
		theirs.Buffers = Heap
		return theirs, mapped && c.Test == AllReduce && among(c.Interface, Stream, Graph)
	}
	theirs.Buffers = Heap
	return theirs, mapped && (c.Test != ReduceScatter || c.Bytes <= LargeScratch/2)
}

// sibling returns the other call of warprail's that a case should keep up with, if there is one.
func sibling(c Case) (other Case, ok bool) {
	other = c
	switch c.Test {
	case AdjacentP:
		other.Test = ScatteredP
	case WarpPutSignal, WarpGet:
		other.Test = WarpPut
	case WarpRoundTrip, AfterIdle:
		other.Test, other.Bytes = WarpRoundTrip, WordSize
	case StridedGet:
		other.Test = StridedPut
	}
	return other, other != c
}

// measurer returns the program that measures a peer's case.
func measurer(peer string, theirs Case) string {
	if peer == C || peer == Own {
		return programOf(theirs)
	}
	return peer
}

// baselineName says what a peer's result is of. library is the name that its program gave.
func baselineName(peer, library string, ours, theirs Case) string {
	switch {
	case peer == C:
		return Ours + " from C"
	case peer == Own && ours.Bytes != theirs.Bytes:
		return Ours + " " + theirs.Test + " of " + theirs.size()
	case peer == Own:
		return Ours + " " + theirs.Test
	case theirs.Interface == Graph && ours.Interface != Graph:
		return library + ", in a graph"
	case ours.Test == Send:
		return library + ", MPI_Ssend"
	}
	return library
}
