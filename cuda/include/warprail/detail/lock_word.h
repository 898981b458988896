/* The word of a ticket lock, for kernels, Go and the C library. Plain C.

   From bit 0 up it holds the ticket that is served (26 bits), the holder's rank (12) and the next
   ticket (26). A PE draws a ticket by an atomic add. The holder alone changes the other two fields,
   by atomic XORs, which never carry. The rank is 0 too while no holder has put its own there. */
#ifndef WARPRAIL_DETAIL_LOCK_WORD_H
#define WARPRAIL_DETAIL_LOCK_WORD_H

enum { WARPRAIL_LOCK_HOLDER_SHIFT = 26, WARPRAIL_LOCK_NEXT_SHIFT = 38 };

#endif
