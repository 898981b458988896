// Keeps the thousands of public calls cheap to include.
#ifndef WARPRAIL_DETAIL_LAZY_CUH
#define WARPRAIL_DETAIL_LAZY_CUH

// Makes a function a template with no real parameter, so that it is compiled only if it is used.
#define WARPRAIL_LAZY template <class = void>

#endif
