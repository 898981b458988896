/* warprail's version. The build and the packages read it from here. */
#ifndef WARPRAIL_VERSION_H
#define WARPRAIL_VERSION_H

#define WARPRAIL_VERSION_MAJOR 0
#define WARPRAIL_VERSION_MINOR 1
#define WARPRAIL_VERSION_PATCH 0

/* For comparisons: 1.2.3 is 10203. */
#define WARPRAIL_VERSION \
  (WARPRAIL_VERSION_MAJOR * 10000 + WARPRAIL_VERSION_MINOR * 100 + WARPRAIL_VERSION_PATCH)

#define WARPRAIL_TEXT_(major, minor, patch) #major "." #minor "." #patch
#define WARPRAIL_TEXT(major, minor, patch) WARPRAIL_TEXT_(major, minor, patch)
#define WARPRAIL_VERSION_STRING \
  WARPRAIL_TEXT(WARPRAIL_VERSION_MAJOR, WARPRAIL_VERSION_MINOR, WARPRAIL_VERSION_PATCH)

#endif
