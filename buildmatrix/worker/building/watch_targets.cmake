# Logs each new value of the variables that choose GPU targets, with the files that were being read. cmake_inquiry.py
# has CMake include this before every project(), and reads the log.
if(NOT COMMAND buildmatrix_log_targets)
  function(buildmatrix_log_targets variable access value file files)
    if(access MATCHES "MODIFIED_ACCESS")
      file(APPEND "${BUILDMATRIX_TARGETS_LOG}" "${variable}\t${files}\t${value}\n")
    endif()
  endfunction()
  variable_watch(CMAKE_CUDA_ARCHITECTURES buildmatrix_log_targets)
  variable_watch(CMAKE_CUDA_FLAGS buildmatrix_log_targets)
endif()
