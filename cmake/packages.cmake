# Every find call of warprail's CMake package. It looks only in the tree that this file was installed
# in. The library loads CUDA and the fabrics at first use, so a program links nothing else.
get_filename_component(warprail_PREFIX "${CMAKE_CURRENT_LIST_DIR}" REALPATH)
get_filename_component(warprail_PREFIX "${warprail_PREFIX}/../../.." ABSOLUTE)

set(_warprail_here NO_DEFAULT_PATH NO_CMAKE_FIND_ROOT_PATH)
find_path(_warprail_INCLUDE_DIR warprail/version.h PATHS "${warprail_PREFIX}/include" ${_warprail_here})
find_library(_warprail_LIBRARY libwarprail.so PATHS "${warprail_PREFIX}/lib" ${_warprail_here})
find_program(_warprail_COMMAND warprail PATHS "${warprail_PREFIX}/bin" ${_warprail_here})
unset(_warprail_here)

# A cached path would outlive a move of the tree.
foreach(_warprail_part INCLUDE_DIR LIBRARY COMMAND)
  set(warprail_${_warprail_part} "${_warprail_${_warprail_part}}")
  unset(_warprail_${_warprail_part} CACHE)
endforeach()
