# The targets allfold::allfold, which is the shared library, and allfold::static. allfold_FORTRAN_MODULE is the
# source of the Fortran module. The installation may be moved.

get_filename_component(_allfold_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
set(allfold_FORTRAN_MODULE "${_allfold_prefix}/include/allfold.f90")

if(NOT TARGET allfold::allfold)
  add_library(allfold::allfold SHARED IMPORTED)
  set_target_properties(allfold::allfold PROPERTIES
    IMPORTED_LOCATION "${_allfold_prefix}/lib/liballfold.so.0"
    IMPORTED_SONAME liballfold.so.0
    INTERFACE_INCLUDE_DIRECTORIES "${_allfold_prefix}/include")

  add_library(allfold::static STATIC IMPORTED)
  set_target_properties(allfold::static PROPERTIES
    IMPORTED_LOCATION "${_allfold_prefix}/lib/liballfold.a"
    INTERFACE_INCLUDE_DIRECTORIES "${_allfold_prefix}/include"
    INTERFACE_LINK_LIBRARIES "util;rt;pthread;m;dl")
endif()
unset(_allfold_prefix)
